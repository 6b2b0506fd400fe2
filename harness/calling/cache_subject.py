"""Feeds keys and values to a cache object a chunk at a time, and reads what it gives back at the end."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

import numpy as np

from harness.calling.call_entries import ArrayEntry
from harness.calling.encodings.masks import argument
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.local_subject import LocalSubject
from harness.calling.subject import Forward, ForwardOverwriting, Observation, Request
from harness.calling.tensors import Tensors
from harness.spec import SOURCE, Array, Case, Key

_OVERWRITTEN = 77


def count_of(name: Key) -> str:
    """The result that says how many positions the result `name` had."""
    return f"the number of positions in {name}"


class CacheSubject(LocalSubject):
    """In `call` and `after`, S and the variables describe a chunk. `interrupted` fills a second cache too."""

    def answer(self, case: Case, request: Request) -> Observation:
        if not isinstance(request, Forward):
            return super().answer(case, request)
        self.mode.begin(case, request)
        case = case.with_arrays({"positions": np.arange(case.sizes[SOURCE])[None]})
        built_from = {
            name: value for name, value in self.settings(case).items() if name in self.spec.built_from
        }
        is_new = not request.reuse or built_from != self._built_from
        cache, self._built_from = self.new_module(case) if is_new else self.module, built_from
        self._passed: list[tuple[Case, Tensors]] = []
        second, results = None, {}
        for latest in self._fill(cache, is_new, case, request):
            results = latest
            if request.interrupted:
                second = second or self._fill(self.new_module(case), True, self._negated(case), request)
                next(second)
        self.module = cache
        changes = [self.tensors.changed(*each, {}) for each in self._passed] if request.watch else []
        return Observation(results, next(filter(None, changes), {}))

    def scope(self, case: Case) -> dict[str, Any]:
        start = {
            "offset": 0,
            "layer": 0,
            **dict.fromkeys(["cached_keys", "cached_values", *self.spec.carried]),
        }
        return super().scope(case) | start

    def _fill(self, cache: Any, is_new: bool, case: Case, style: Forward) -> Iterator[dict[Key, Array]]:
        """Yields after each chunk, with results after the last. All layers but one get other numbers."""
        spec, scope, self.module = self.spec, self.scope(case), cache
        for call in spec.before:
            if call.arguments or call.results or not is_new:  # a new cache must work without a reset
                self.invoke(call, self._tensors(case, style), scope)
        watched = case.seed % scope["layers"]
        cuts = [0, *(1 + np.flatnonzero(case.arrays["chunk_starts"][1:])).tolist(), case.sizes[SOURCE]]
        for start, end in pairwise(cuts):
            self.module, chunk = cache, spec.signature.take(case, SOURCE, range(start, end))
            scope |= {SOURCE: end - start, "offset": start}
            given, found = [], []
            for layer in range(scope["layers"]):
                given.append(self._tensors(chunk if layer == watched else self._negated(chunk), style))
                scope["layer"] = layer
                found.append(self.main_call(chunk, given[-1], scope))
            # A length may move on only with the last layer.
            outputs = found[watched] | {n: value for n, value in found[-1].items() if not self._has_rows(n)}
            scope |= outputs | {"layer": watched}
            for call in spec.after:
                outputs |= self.invoke(call, given[watched], scope)
                scope |= outputs
            judged = outputs if end == cuts[-1] else {}
            results = {key: a for n, value in judged.items() for key, a in self._read(n, value, case, end)}
            for entry, tensor in (item for tensors in given for item in tensors.items()):
                if isinstance(style, ForwardOverwriting) and spec.is_differentiable(entry):
                    self.backend.write(tensor, np.full(tuple(tensor.shape), _OVERWRITTEN))
            yield results

    def _tensors(self, case: Case, style: Forward) -> Tensors:
        tensors = {
            e: self.tensors.one(e, argument(self.spec, e, case), case, style) for e in self.spec.arrays
        }
        self._passed.append((case, tensors))
        return tensors

    def _negated(self, case: Case) -> Case:
        return case.with_arrays({name: -case.arrays[name] for name in self.spec.signature.inputs})

    def _has_rows(self, name: str) -> bool:
        return bool(self.spec.signature.axes(name))

    def _read(self, name: str, value: Any, case: Case, seen: int) -> list[tuple[Key, Array]]:
        """Keys or values may have any number of positions. The last is put at that of the last token."""
        if not self._has_rows(name):
            value = np.array(value) if isinstance(value, int | float) else value
            if (count := self.backend.plain_array(f"`{name}`", value)).size != 1:
                raise WrongReturn(f"`{name}` has shape {list(count.shape)}, and should be one number")
            return [(name, count.reshape(()))]
        entry, array = self.spec.outputs[name], self.backend.plain_array(f"`{name}`", value)
        rows = entry.layout.to_ours(
            f"`{name}`", array, {**case.sizes, SOURCE: _rows(entry, array, case, seen)}
        )
        rows = rows[:, :, :seen] if case.option("whole_buffer") else rows
        placed = np.pad(rows[:, :, -seen:], [(0, 0), (0, 0), (max(0, seen - rows.shape[2]), 0), (0, 0)])
        return [(count_of(name), np.array(rows.shape[2])), (name, placed)]


def _rows(entry: ArrayEntry, array: Array, case: Case, seen: int) -> int:
    """Its own length along S if its other axes are right. If not, it is held to the number of tokens."""
    if (SOURCE,) not in entry.layout.theirs:
        raise BindingError("returns", f"S must be an axis of its own in `{entry.name}`.")
    at = entry.layout.position(SOURCE, case.sizes)
    length = array.shape[at] if array.ndim > at else seen
    return length if array.shape == entry.layout.shape({**case.sizes, SOURCE: length}) else seen
