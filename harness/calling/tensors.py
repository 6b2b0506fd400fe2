"""The arrays of a call, as the code's framework holds them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.calling.backends.numpy_backend import Backend
from harness.calling.call_entries import ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.calling.encodings.masks import argument
from harness.calling.encodings.rows import is_cached, to_theirs
from harness.calling.subject import ONE_CALL, Forward
from harness.spec import Array, Case

Tensors = dict[ArrayEntry, Any]


class TensorMaker:
    """Makes a case's arguments and upstream gradients, and sees whether a call wrote into them."""

    def __init__(self, spec: CallSpec, backend: Backend) -> None:
        self._spec, self._backend = spec, backend
        self._recording = False  # whether the last tensors record gradients
        self._last: tuple[dict[ArrayEntry, Array | None], Tensors] = ({}, {})

    def arguments(self, case: Case, style: Forward = ONE_CALL) -> Tensors:
        """With `reuse`, the last ones are kept and written into."""
        values = {entry: argument(self._spec, entry, case) for entry in self._spec.arrays}
        optional = self._spec.optional
        values |= {entry: None for entry in values if optional.get(entry) in style.absent}
        tensors = {}
        for entry, value in values.items():
            old = self._last[0].get(entry) if style.reuse and entry.cast != "list" else None
            if self._spec.is_differentiable(entry) and bool(case.upstream) != self._recording:
                old = None
            if old is None or value is None or (old.shape, old.dtype) != (value.shape, value.dtype):
                tensors[entry] = self.one(entry, value, case, style)
                continue
            tensors[entry] = self._last[1][entry]
            if np.array_equal(old, value) and not is_cached(self._spec, case):  # a call writes into a cache
                continue
            if self._backend.has_mutable_arrays:
                self._backend.write(tensors[entry], value)
            else:
                tensors[entry] = self.one(entry, value, case, style)
        self._last, self._recording = (values, tensors), bool(case.upstream)
        return tensors

    def one(self, entry: ArrayEntry, value: Array | None, case: Case, style: Forward = ONE_CALL) -> Any:
        if value is None:
            return None
        if self._spec.is_differentiable(entry):
            recorded = bool(case.upstream) and entry.name in self._spec.counted and not self._spec.backward
            return self._backend.tensor(value, case.dtype, recorded, style.strided)
        if style.lists or entry.cast == "list":
            return value.tolist()
        return self._backend.constant(value, case.dtype, style.strided)

    def again(self, entry: ArrayEntry, case: Case) -> Any:
        """A new copy of an argument."""
        return self.one(entry, argument(self._spec, entry, case), case)

    def upstream(self, case: Case, style: Forward = ONE_CALL) -> dict[str, Any]:
        outputs = {name: entry for name, entry in self._spec.outputs.items() if name in case.upstream}
        fed = {n: to_theirs(self._spec, entry, case.upstream[n], case) for n, entry in outputs.items()}
        return {name: self._backend.tensor(a, case.dtype, False, style.strided) for name, a in fed.items()}

    def changed(
        self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]
    ) -> dict[str, tuple[Array, Array]]:
        """Those that no longer hold what was passed, as they were and as they are."""
        pairs = [
            (entry.name, self.again(entry, case), tensor)
            for entry, tensor in tensors.items()
            if tensor is not None and not isinstance(tensor, list)
        ]
        pairs += [(f"d_{name}", fed, upstream[name]) for name, fed in self.upstream(case).items()]
        changed = {}
        for name, *pair in pairs:
            before, after = (t if isinstance(t, np.ndarray) else self._backend.array(name, t) for t in pair)
            if not np.array_equal(before, after):
                changed[name] = before, np.array(after)
        return changed
