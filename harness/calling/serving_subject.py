"""Calls code that may take packed sequences or a cache, as flash-attention's functions do."""

from dataclasses import replace
from typing import Any

import msgspec
import numpy as np

from harness.calling.call_entries import ArrayEntry
from harness.calling.encodings.kv_cache import CACHED, layout_of
from harness.calling.encodings.packing import boundaries
from harness.calling.encodings.rows import cache_axes, in_own_sizes, is_cached, is_packed
from harness.calling.local_subject import LocalSubject
from harness.calling.subject import Forward, Observation, Request
from harness.calling.tensors import Tensors
from harness.spec import BATCH, SOURCE, Array, Case
from harness.spec.ragged import (
    CACHE_VARIABLES,
    PACKING_VARIABLES,
    SLOPES_FORM,
    WITH_LSE,
    appended,
    has_open_lse,
)

Changes = dict[str, tuple[Array, Array]]  # what each should hold after the call, and what it holds


class ServingSubject(LocalSubject):
    """Gives the binding's calls the variables that describe the sequences and the cache."""

    _passed: Tensors  # to the latest main call

    def answer(self, case: Case, request: Request) -> Observation:
        if not isinstance(request, Forward):
            return super().answer(case, request)
        if is_cached(self.spec, case) and request.strided == "all":  # a cache's last axis is always dense
            request = msgspec.structs.replace(request, strided="rows")
        seen = super().answer(case, request)
        if "lse" in seen.results and has_open_lse(case):
            seen = replace(seen, results={**seen.results, "lse": np.zeros_like(seen.results["lse"])})
        return replace(seen, changed=self._changes(case, dict(seen.changed))) if request.watch else seen

    def scope(self, case: Case) -> dict[str, Any]:
        """A variable that the case has no use for is None."""
        named = self.spec.called_with.intersection((*PACKING_VARIABLES, *CACHE_VARIABLES))
        given = {
            name: value if isinstance(value, int) else self.backend.constant(value, case.dtype)
            for name, value in self._variables(case).items()
        }
        return super().scope(case) | dict.fromkeys(named) | given

    def main_call(self, case: Case, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        self._passed = tensors = tensors | self._slopes(case)
        if WITH_LSE not in self.spec.called_with or scope[WITH_LSE]:
            return super().main_call(case, tensors, scope)
        # The other results come from a call that is not asked for the lse, which may take another path.
        alone = self.invoke(replace(self.spec.main, results=self.spec.main.results[:1]), tensors, scope)
        fresh = self.scope(case) | dict.fromkeys(self.spec.carried) | {WITH_LSE: True}
        copies = {entry: self.tensors.again(entry, case) for entry in tensors} | self._slopes(case)
        return super().main_call(case, copies, fresh) | alone

    def _variables(self, case: Case) -> dict[str, Array | int]:
        spec = self.spec
        found = boundaries(case) if is_packed(spec, case) else {}
        if is_cached(spec, case):
            found |= layout_of(case).variables
            for entry in self._caches() if appended(case) else ():
                found[f"new_{entry.name}"] = in_own_sizes(entry, layout_of(case).new(entry.name), case)
        return {name: value for name, value in found.items() if name in spec.called_with - spec.carried}

    def _caches(self) -> list[ArrayEntry]:
        return [entry for entry in self.spec.arrays if entry.name in CACHED]

    def _slopes(self, case: Case) -> Tensors:
        """In float32 whatever the dtype, and [H] if every row has the same."""
        if SLOPES_FORM not in self.spec.options or (slopes := case.arrays.get("alibi_slopes")) is None:
            return {}
        by_row = np.broadcast_to(slopes, (case.sizes[BATCH], slopes.shape[1]))
        tensor = self.backend.constant(
            slopes[0] if case.options[SLOPES_FORM] == "shared" else by_row, "float32"
        )
        return {entry: tensor for entry in self.spec.arrays if entry.name == "alibi_slopes"}

    def _changes(self, case: Case, changed: Changes) -> Changes:
        """A cache should have gained the new tokens, and is given in the family's layout."""
        pairs = {
            name: (value, self.backend.array(name, self._latest[name]))
            for name, value in self._variables(case).items()
            if not isinstance(value, int)
        }
        for entry in self._caches() if is_cached(self.spec, case) else ():
            due = layout_of(case).cache(entry.name, updated=True)
            sizes = {**case.sizes, BATCH: len(due), SOURCE: due.shape[2]}
            held = self.backend.array(entry.name, self._passed[entry])
            pairs[entry.name] = due, cache_axes(entry).to_ours(entry.name, held, sizes)
        others = {name: pair for name, pair in changed.items() if name not in pairs}
        return others | {name: pair for name, pair in pairs.items() if not np.array_equal(*pair)}
