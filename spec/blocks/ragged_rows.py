"""What the encodings of unequal lengths share: the side that a case pads, and queries that are padding."""

from collections.abc import Iterator

import numpy as np

from harness.spec import BATCH, MASK, QUERIES, SOURCE, Array, Capabilities, Case, Signature
from harness.spec.block import Block, OraclePass, Random, Slot
from harness.spec.blocks.uneven_window import LEFT, RIGHT
from harness.spec.ragged import is_set, real_queries, window_sides

# Options that count positions from slot 0, each with the values that are off. Left padding would move them.
COUNTED_FROM_THE_START = {
    "prefix": (),
    "sparse_block": (0,),
    "alibi_origin": ("query", "last_key"),
    "mask_mod": (False,),
    "score_mod": (False,),
}
# Checks that move the padding or fill it, which code that is never given any cannot be asked.
OF_PADDING = ("permutation", "wider-padding", "padding-content", "huge-padding", "non-finite-padding")


class RaggedRows(Block):
    """Keeps a case's padding where each row gives the same results as it would alone."""

    slot, last_in_slot = Slot.MERGE, True
    hidden_by = (LEFT, RIGHT)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        return self.placed(case)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        old, new = case.arrays, self.placed(case).arrays
        return old.keys() == new.keys() and all(
            old[n] is new[n] or np.array_equal(old[n], new[n]) for n in old
        )


class PaddedQueries(RaggedRows):
    """A padded query reads nothing. Its results count as 0, and no gradient passes through them."""

    def real_queries(self, case: Case) -> Array | None:
        real = real_queries(case)
        return real if real is None or case.rows is None else real[:, case.rows]

    def visible(self, signature: Signature, case: Case) -> Array | None:
        return None if (real := self.real_queries(case)) is None else real[:, None, :, None]

    def run(self, p: OraclePass) -> Iterator[None]:
        if (real := self.real_queries(p.case)) is None:
            return
        along = (BATCH, QUERIES if QUERIES in p.case.sizes else SOURCE)
        names = [name for name in p.signature.outputs if name in p.values]
        kept = {name: p.signature.spread(real, along, p.signature.axes(name)) for name in names}
        p.values |= {name: p.values[name].where(kept[name], p.zeros(name)) for name in names}
        yield
        fed = (name for name in names if name in p.gradients)
        p.gradients |= {name: p.gradients[name].where(kept[name], p.zeros(name)) for name in fed}


def padded(lengths: Array, size: int, on_the_left: bool) -> Array:
    """[B, size]"""
    mask: Array = np.arange(size) < lengths[:, None]
    return mask[:, ::-1].copy() if on_the_left else mask


def key_lengths(case: Case, on_the_left: bool) -> Array:
    """Those of the case's mask, unless its options leave no room for padding on that side."""
    counted = (case.option(name) not in (None, *off) for name, off in COUNTED_FROM_THE_START.items())
    lengths: Array = case.arrays[MASK].sum(-1)
    return np.full_like(lengths, case.sizes[SOURCE]) if on_the_left and any(counted) else lengths


def with_key_lengths(case: Case, lengths: Array, on_the_left: bool) -> Case:
    return case.with_arrays({MASK: padded(lengths, case.sizes[SOURCE], on_the_left)})


def pads_on_the_left(case: Case) -> bool:
    """Rows that end together are each aligned at the bottom right."""
    return bool(case.option("align") == "bottom_right")


def goes_by_position(case: Case) -> bool:
    """Whether a query may have nothing to read, or no position, in a row with fewer keys than queries."""
    is_aligned = case.option("causal") or is_set(case, "rope")
    is_local = window_sides(case) or case.option("chunk") or case.option("sparse_block")
    return bool(is_local or (is_aligned and pads_on_the_left(case)))
