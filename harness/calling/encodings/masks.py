"""Turns a case's arrays and masks into the arguments that a binding asks for."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from harness.calling.call_entries import MASK_FORMS, ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.calling.encodings.rows import to_theirs
from harness.spec import BATCH, BIAS, MASK, PAIR_MASK, QUERIES, SOURCE, Array, Case, Key, Signature
from harness.spec.precision import LARGEST
from harness.spec.ragged import real_queries

K = TypeVar("K", bound=Key)


def argument(spec: CallSpec, entry: ArrayEntry, case: Case) -> Array | None:
    """An argument's array in the code's own layout, or None where the case has no such array."""
    array = _mask(spec, entry, case) if entry.name in MASK_FORMS else case.arrays.get(entry.name)
    if array is None:
        return None
    array = to_theirs(spec, entry, array, case)
    if entry.name == "torch_mask":
        # torch's fused kernels want the last two axes in full, and its callers drop leading unit axes.
        array = np.broadcast_to(array, (*array.shape[:-1], case.sizes["S"]))
        while array.ndim > 2 and len(array) == 1 and case.seed % 2:
            array = array[0]
    return array.astype(entry.cast) if entry.cast in ("int", "float") else array


def without_padded_queries(signature: Signature, case: Case, arrays: Mapping[K, Array]) -> dict[K, Array]:
    """Outputs, or the gradients fed into them, with 0 at each query that is padding, as the oracle has it."""
    if (real := real_queries(case)) is None or real.all():
        return dict(arrays)
    along = (BATCH, QUERIES if QUERIES in case.sizes else SOURCE)
    return {
        key: np.where(signature.spread(real, along, signature.axes(key)), a, 0)
        if key in signature.outputs
        else a
        for key, a in arrays.items()
    }


def _mask(spec: CallSpec, entry: ArrayEntry, case: Case) -> Array | None:
    signature = spec.signature
    if entry.name == "lengths":
        lengths: Array = case.arrays.get(MASK, np.ones(signature.shape(MASK, case.sizes), bool)).sum(-1)
        return lengths
    axes = signature.axes(PAIR_MASK if PAIR_MASK in signature.constants else MASK)
    held = spec.masks_in(entry)
    parts = [signature.spread(case.arrays[n], signature.axes(n), axes) for n in held if n in case.arrays]
    # The bias travels inside an additive mask, unless it has an argument of its own.
    bias = case.arrays.get(BIAS) if PAIR_MASK in held and BIAS not in spec.given else None
    if entry.name == "torch_mask" and bias is None and all(part.all() for part in parts):
        return None
    keep = np.ones([1] * len(axes), bool)
    for part in parts:
        keep = keep & part
    if entry.name == "pad_mask":
        return ~keep
    if entry.name == "keep_mask" or (entry.name == "torch_mask" and bias is None):
        return keep
    fill = -LARGEST[case.dtype] if spec.binding.fill == "min" else spec.binding.fill
    return np.where(keep, 0.0 if bias is None else bias, -np.inf if fill is None else fill)
