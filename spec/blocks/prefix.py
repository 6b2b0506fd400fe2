"""A prefix that every query reads, as in PaliGemma and UL2."""

from collections.abc import Iterable

import numpy as np

from harness.base.errors import UsageError
from harness.spec import MASK, QUERIES, SOURCE, Array, Capabilities, Case, Signature
from harness.spec.block import Omission, Probe, Random
from harness.spec.blocks.alignment import distances
from harness.spec.blocks.cache import CHUNK_STARTS
from harness.spec.blocks.position_mask import PositionMask, at_least, can_be_spared, left_padding

_ON = at_least(0)


class Prefix(PositionMask):
    """A query reads the first `prefix` keys, and the others causally. It takes the causal mask's place."""

    options = {"prefix": (None, 3, 2, 5, 1, 20)}
    large_options = {"prefix": (None, 5, 64, 100, 257, 1000)}
    variants = {"prefix": ("prefix",)}
    least = {"prefix": 0}
    probes = (
        Probe("prefix", options={"prefix": _ON, "causal": bool}),
        Probe("prefix", (MASK,), options={"prefix": _ON, "causal": bool}),
        Probe("prefix", sizes={QUERIES: 6}, options={"prefix": _ON}),
    )

    def edges(self, case: Case) -> Iterable[int]:
        return (length - 2, length - 1, length) if (length := self.setting(case, "prefix")) else ()

    def omissions(self, case: Case) -> Iterable[Omission]:
        yield Omission(lambda length: {"prefix": length}, range(2, case.sizes[SOURCE] + 1))

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if (length := self.setting(case, "prefix")) is None:
            return None
        return (np.arange(case.sizes[SOURCE]) < length) | (distances(case) >= 0)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Whether a prefix implies causality is a convention. So code that can be causal is spared that."""
        if (length := self.setting(case, "prefix")) is None:
            return case
        if not case.option("causal", True) and can_be_spared(capabilities, "prefix", "causal"):
            return case.with_options(prefix=None)
        if length > 1 and case.option("chunks") == "single":
            if not can_be_spared(capabilities, "prefix"):
                raise UsageError(
                    'A `prefix` must arrive in one call. In the binding, set chunks = "prefill".'
                )
            return case.with_options(prefix=None)
        return case.with_arrays(_suited(case, length))

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if (length := self.setting(case, "prefix")) is None:
            return True
        is_suited = all((case.arrays[name] == array).all() for name, array in _suited(case, length).items())
        return is_suited and super().admits(case, capabilities)


def _suited(case: Case, length: int) -> dict[str, Array]:
    """The prefix arrives in one call, and holds the same tokens whether or not padding counts."""
    keys, suited = np.arange(case.sizes[SOURCE]), {}
    if (starts := case.arrays.get(CHUNK_STARTS)) is not None:
        suited[CHUNK_STARTS] = starts & ((keys == 0) | (keys >= length))
    if (mask := case.arrays.get(MASK)) is not None:
        end = len(keys) - left_padding(mask[:, ::-1])
        suited[MASK] = mask | (keys < np.minimum(np.maximum(length, left_padding(mask)), end))
    return suited


SHARED = Prefix()
