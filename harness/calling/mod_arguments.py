"""What code is passed under the names `mask_mod`, `score_mod` and `block_mask`."""

from collections.abc import Mapping
from typing import Any

from harness.calling.backends.numpy_backend import Backend
from harness.calling.call_spec import CallSpec
from harness.spec import BATCH, QUERIES, SOURCE
from harness.spec.mod import BLOCK_MASK, MASK_MOD


class ModArguments:
    """Each function is made once, so that compiled code sees the same one in every call."""

    def __init__(self, spec: CallSpec, backend: Backend) -> None:
        self._backend, mods = backend, spec.signature.mods
        self._functions = {key: backend.mod(mods[key], key) for key in mods if key in spec.options}
        self._has_block_mask = MASK_MOD in self._functions and BLOCK_MASK in (
            (spec.called_with | spec.built_from) - spec.carried
        )

    def added_to(self, scope: Mapping[str, Any]) -> Mapping[str, Any]:
        """A function takes the place of its option, and is None while that is off."""
        if not self._functions:
            return scope
        passed = {key: function if scope[key] else None for key, function in self._functions.items()}
        if self._has_block_mask:
            passed[BLOCK_MASK] = passed[MASK_MOD] and self._block_mask(scope)
        return {**scope, **passed}

    def _block_mask(self, scope: Mapping[str, Any]) -> Any:
        """With a cache, S is the length of a chunk, which comes after `offset` tokens."""
        queries, keys = scope.get(QUERIES, scope[SOURCE]), scope[SOURCE] + scope.get("offset", 0)
        offset = 0 if scope.get("align") == "top_left" else keys - queries
        return self._backend.block_mask(
            self._functions[MASK_MOD], (scope[BATCH], scope["H"], queries, keys), offset
        )
