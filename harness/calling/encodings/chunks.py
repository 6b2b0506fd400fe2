"""Feeds a sequence to the code a chunk at a time, and joins what comes back."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from harness.calling.binding import BindingError, WrongShape
from harness.calling.call_entries import Argument
from harness.calling.local_subject import LocalSubject, Tensors
from harness.spec.case import CallStyle, Case, Observation
from harness.spec.signature import SOURCE


class DecodeAdapter(LocalSubject):
    """In `call`, S and the variables describe one chunk. Elsewhere they describe the whole sequence."""

    variables = ("offset", "visible")

    def run(self, case: Case, mode: CallStyle) -> Observation:
        case = case.with_arrays({"positions": np.arange(case.sizes[SOURCE])[None]})
        self._strided = bool(mode.strided)
        return super().run(case, replace(mode, reuse=mode.reuse and self._can_start_again))

    def new_module(self, case: Case) -> Any:
        self._used = False
        return super().new_module(case)

    def scope(self, case: Case) -> dict[str, Any]:
        chunk = self._chunk(case, 0, case.sizes[SOURCE])
        return super().scope(case) | dict.fromkeys(self.plan.carried) | chunk

    def main_call(self, case: Case, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        if self._used and not self._can_start_again:
            raise BindingError("before", "name the method that empties the module's cache.")
        self._used = True
        cuts = [0, *(1 + np.flatnonzero(case.arrays["chunk_starts"][1:])).tolist(), case.sizes[SOURCE]]
        parts: dict[str, list[Any]] = {name: [] for name in self.plan.outputs}
        for start, end in pairwise(cuts):
            scope |= self._chunk(case, start, end)
            sliced = {slot: self._slice(slot, tensor, start, end) for slot, tensor in tensors.items()}
            for name, value in super().main_call(case, sliced if len(cuts) > 2 else tensors, scope).items():
                try:
                    self._ours(name, name, value, replace(case, sizes={**case.sizes, SOURCE: end - start}))
                except WrongShape as error:
                    raise WrongShape(f"in the call at offset {start}, {error}") from None
                # A copy, since the next call may write into the same buffer.
                parts[name].append(self.backend.joined([value], 0))
        return {
            name: self.backend.joined(parts[name], _along(slot)) for name, slot in self.plan.outputs.items()
        }

    @property
    def _can_start_again(self) -> bool:
        """A module that keeps its cache, and that the binding cannot reset, is good for one sequence."""
        main = self.plan.main
        passed = {slot.name for slot in main.arguments if isinstance(slot.name, str)}
        carried = any(not slot.layout and slot.name in passed for slot in main.results)
        return carried or any(not call.results for call in self.plan.before)

    def _chunk(self, case: Case, start: int, end: int) -> dict[str, Any]:
        behind = np.arange(start, end)[:, None] - np.arange(end)
        visible = (behind >= 0) & (behind < (case.option("window") or end))
        return {SOURCE: end - start, "offset": start, "visible": self.backend.constant(visible, case.dtype)}

    def _slice(self, slot: Argument, tensor: Any, start: int, end: int) -> Any:
        if tensor is None or SOURCE not in slot.factors:
            return tensor
        index = (*[slice(None)] * _along(slot), slice(start, end))
        if isinstance(tensor, list):
            return np.array(tensor)[index].tolist()
        return tensor[index] if self._strided else self.backend.joined([tensor[index]], 0)


def _along(slot: Argument) -> int:
    assert slot.layout
    if (SOURCE,) not in slot.layout.theirs:
        raise BindingError("call", f"`{slot.name}` is cut along S, so S must be an axis of its own.")
    return slot.layout.theirs.index((SOURCE,))
