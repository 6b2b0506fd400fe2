"""Feeds a sequence to the code a chunk at a time, and joins what comes back."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from harness.calling.call_entries import ArrayEntry, ValueEntry
from harness.calling.encodings.beams import BEAM_IDX, BeamSearch, chunks_of
from harness.calling.encodings.masks import without_padded_queries
from harness.calling.errors import BindingError, WrongShape
from harness.calling.local_subject import LocalSubject
from harness.calling.subject import Forward, Observation, Request
from harness.calling.tensors import Tensors
from harness.spec import BATCH, MASK, SOURCE, Array, Case
from harness.spec.ragged import BEAMS


class ChunkedSubject(LocalSubject):
    """Code with a KV cache. In `call`, S and the variables describe a chunk, and elsewhere the sequence."""

    _search: BeamSearch | None = None

    def answer(self, case: Case, request: Request) -> Observation:
        case = case.with_arrays({"positions": self._positions(case)})
        if not isinstance(request, Forward):
            return super().answer(case, request)
        self._strided = bool(request.strided)
        reuse = request.reuse and self._can_start_again
        signature = self.spec.signature
        self._search = search = BeamSearch(signature, case) if case.options.get(BEAMS) else None
        seen = super().answer(case, msgspec.structs.replace(request, reuse=reuse))
        results = dict(seen.results)
        if search:
            results |= {
                name: search.by_row(results[name], signature.axes(name)) for name in self.spec.outputs
            }
        return replace(seen, results=without_padded_queries(signature, case, results))

    def new_module(self, case: Case) -> Any:
        self._used = False
        return super().new_module(case)

    def scope(self, case: Case) -> dict[str, Any]:
        chunk = self._chunk(case, 0, case.sizes[SOURCE])
        return super().scope(case) | dict.fromkeys(self.spec.carried) | chunk

    def main_call(self, case: Case, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        if self._used and not self._can_start_again:
            raise BindingError("before", "name the method that empties the module's cache.")
        self._used = True
        chunks = chunks_of(case)
        parts: dict[str, list[Any]] = {name: [] for name in self.spec.outputs}
        for call, (start, end) in enumerate(chunks):
            scope |= self._chunk(case, start, end)
            if self._search:
                tensors = self._next_beams(self._search, call, scope)
            sliced = {e: self._slice(e, tensor, case, start, end) for e, tensor in tensors.items()}
            chunk = replace(case, sizes={**case.sizes, SOURCE: end - start})
            for name, value in super().main_call(case, sliced if len(chunks) > 1 else tensors, scope).items():
                try:
                    self.ours(self.spec.outputs[name], f"`{name}`", value, chunk)
                except WrongShape as error:
                    raise WrongShape(f"in the call at offset {start}, {error}") from None
                # A copy, since the next call may write into the same buffer.
                parts[name].append(self.backend.joined([value], 0))
        return {n: self.backend.joined(parts[n], _along(e, case)) for n, e in self.spec.outputs.items()}

    @property
    def _can_start_again(self) -> bool:
        """A module that keeps its cache, and that the binding cannot reset, is good for one sequence."""
        main = self.spec.main
        passed = [entry.value for entry in main.arguments if isinstance(entry, ValueEntry)]
        carried = any(isinstance(entry, ValueEntry) and entry.value in passed for entry in main.results)
        return carried or self.spec.can_be_reset

    def _positions(self, case: Case) -> Array:
        """The number of real tokens before each. Code that takes one row of them gets the slots."""
        by_row = all(BATCH in entry.factors for entry in self.spec.arrays if entry.name == "positions")
        if MASK not in case.arrays or not by_row:
            return np.arange(case.sizes[SOURCE])[None]
        counted: Array = np.maximum(case.arrays[MASK].cumsum(-1) - 1, 0)
        return counted

    def _next_beams(self, search: BeamSearch, call: int, scope: dict[str, Any]) -> Tensors:
        """Reorders the cache, and gives the arguments for its new rows."""
        assert self.spec.reorder
        case = search.case_at(call)
        if call:
            scope[BEAM_IDX] = self.backend.constant(search.parents[call - 1].astype(np.int64), case.dtype)
            self.invoke(self.spec.reorder, {}, scope)
        return self.tensors.arguments(case)

    def _chunk(self, case: Case, start: int, end: int) -> dict[str, Any]:
        if "visible" not in repr(self.spec.binding):  # it grows with the length squared
            return {SOURCE: end - start, "offset": start}
        behind = np.arange(start, end)[:, None] - np.arange(end)
        visible = (behind >= 0) & (behind < (case.option("window") or end))
        return {SOURCE: end - start, "offset": start, "visible": self.backend.constant(visible, case.dtype)}

    def _slice(self, entry: ArrayEntry, tensor: Any, case: Case, start: int, end: int) -> Any:
        if tensor is None or SOURCE not in entry.factors:
            return tensor
        index = (*[slice(None)] * _along(entry, case), slice(0 if entry.so_far else start, end))
        if isinstance(tensor, list):
            return np.array(tensor)[index].tolist()
        return tensor[index] if self._strided else self.backend.joined([tensor[index]], 0)


def _along(entry: ArrayEntry, case: Case) -> int:
    if (SOURCE,) not in entry.layout.theirs:
        raise BindingError("call", f"`{entry.name}` is cut along S, so S must be an axis of its own.")
    return entry.layout.position(SOURCE, case.sizes)
