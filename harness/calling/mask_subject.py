"""Reads the mask that code builds."""

from contextlib import suppress
from typing import Any

import numpy as np

from harness.calling.call_entries import ArrayEntry
from harness.calling.local_subject import LocalSubject
from harness.spec import Array, Case

MILDEST_FILL = -1e4  # BERT's
_ROUNDING = 0.99  # bfloat16 stores that as -9984


class MaskSubject(LocalSubject):
    """In an additive mask, whatever is as low as the binding's `fill` stands for -inf."""

    def ours(self, entry: ArrayEntry, label: str, value: Any, case: Case) -> Array:
        array = self.backend.plain_array(label, value)
        if case.option("broadcast"):
            with suppress(ValueError):  # then its shape is reported
                array = np.broadcast_to(array, entry.layout.shape(case.sizes))
        if entry.name == "additive_mask" and array.dtype != bool:
            array = array.astype(np.result_type(array, np.float16))
            fill = self.spec.binding.fill or MILDEST_FILL
            lowest = float(np.finfo(array.dtype).min) if fill == "min" else fill
            array = np.where(array.astype(float) <= _ROUNDING * lowest, -np.inf, array)
        return entry.layout.to_ours(label, array, case.sizes)
