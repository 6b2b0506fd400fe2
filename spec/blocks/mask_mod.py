"""A user's FlexAttention `mask_mod` as the mask."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from harness.base.errors import UsageError
from harness.spec import BATCH, MASK, PAIR_MASK, QUERIES, SOURCE, Array, Capabilities, Case, Signature
from harness.spec.block import Block, Options, Probe, Random, Sizes, Slot
from harness.spec.blocks.alignment import query_positions, with_a_key_for_each_query
from harness.spec.mod import BLOCK_MASK, MASK_MOD, Mod

# (q_idx - kv_idx) % (b + h + 2) != 1 and kv_idx <= q_idx + 5
_EXAMPLE = Mod(
    (
        *(("sub", "q_idx", "kv_idx"), ("add", "b", "h"), ("add", "%1", 2), ("mod", "%0", "%2")),
        *(("ne", "%3", 1), ("ge", "%0", -5), ("and", "%4", "%5")),
    )
)


class UserMod(Block):
    """Its option says whether the function is on. The binding's function takes the place of the example."""

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """No query stands before the first key or after the last, where most such functions leave it none."""
        return with_a_key_for_each_query(sizes, capabilities) if options.get(self.switch) else sizes

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        """A large case has no other mask: the two together could leave a row empty that is not sampled."""
        if not case.option(self.switch):
            return True
        is_masked = PAIR_MASK in case.arrays or not np.all(case.arrays.get(MASK, True))
        return case.sizes.get(QUERIES, 0) <= case.sizes[SOURCE] and not (is_masked and case.rows is not None)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Tries the last query, so that a table that is too short is not first met by the code."""
        if case.option(self.switch):
            last = np.array([case.sizes.get(QUERIES, case.sizes[SOURCE]) - 1])
            self.visible(capabilities.signature, Case(case.sizes, {}, case.options, rows=last))
        return case

    @contextmanager
    def indices(self, case: Case) -> Iterator[tuple[Array, ...]]:
        """b, h, q_idx and kv_idx, each along its own axis of the scores."""
        batch, heads, keys = (np.arange(case.sizes[axis]) for axis in (BATCH, "H", SOURCE))
        try:
            yield np.ix_(batch, heads, query_positions(case), keys)
        except (IndexError, KeyError, TypeError, ValueError) as error:
            sizes = ", ".join(
                f"{a}={case.sizes[a]}" for a in (BATCH, "H", QUERIES, SOURCE) if a in case.sizes
            )
            raise UsageError(
                f"`{self.switch}` cannot be worked out for {sizes}: {str(error).rstrip('.')}. If it indexes "
                'a tensor, keep the sizes within that under [sizes], as in S = "min(S, 64)".'
            ) from None


class MaskMod(UserMod):
    """A query reads where mask_mod(b, h, q_idx, kv_idx) holds. q_idx is its position, by `align`."""

    slot = Slot.VISIBLE
    options = {MASK_MOD: (False, True)}
    mods = {MASK_MOD: _EXAMPLE}
    variables = (BLOCK_MASK,)
    variants = {MASK_MOD: (MASK_MOD,)}
    switch, breaks = MASK_MOD, ("permutation", "row-independence", "head-order", "beams")
    probes = (
        Probe(MASK_MOD, options={MASK_MOD: bool}),
        Probe(MASK_MOD, sizes={QUERIES: 6}, options={MASK_MOD: bool, "align": "bottom_right".__eq__}),
    )

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if not case.option(MASK_MOD):
            return None
        with self.indices(case) as indices:
            return signature.mods[MASK_MOD](*indices)


SHARED = MaskMod()
