"""Several documents packed into one row, each of which reads only itself."""

from collections.abc import Iterable
from dataclasses import replace
from math import isqrt
from operator import not_

import numpy as np

from harness.spec import BATCH, MASK, QUERIES, SOURCE, Array, Capabilities, Case, Signature
from harness.spec.block import Block, Options, Probe, Random, Sizes, Slot
from harness.spec.blocks.alignment import query_positions, with_a_key_for_each_query

DOCUMENTS, ORDER = "documents", "document_ids"
_LONGER = {QUERIES: 14, SOURCE: 14}
_CHEAP = 33  # the length up to which as many queries as keys cost little
_TILES = (16, 64, 128)
_MOST_EDGES = 6


class Documents(Block):
    """A query reads only the keys that have its own id."""

    slot = Slot.VISIBLE
    constants = {DOCUMENTS: (BATCH, SOURCE)}
    options = {ORDER: ("counted", "any")}  # 0, 1, 2, ... along a row, or ids that skip and come again
    comes_with = {ORDER: DOCUMENTS}
    variants = {DOCUMENTS: (DOCUMENTS, ORDER)}
    switch, breaks = DOCUMENTS, ("permutation",)
    probes = (
        Probe(DOCUMENTS, sizes=_LONGER, options={"causal": bool}, arrays=(DOCUMENTS,)),
        Probe(DOCUMENTS, sizes=_LONGER, options={"causal": not_}, arrays=(DOCUMENTS,)),
        Probe(DOCUMENTS, (MASK,), _LONGER, arrays=(DOCUMENTS,)),
    )

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if (ids := case.arrays.get(DOCUMENTS)) is None:
            return None
        same: Array = ids[:, None, query_positions(case), None] == ids[:, None, None, :]
        return same

    def edges(self, case: Case) -> Iterable[int]:
        if DOCUMENTS not in case.arrays:
            return ()
        lasts = np.flatnonzero(np.diff(case.arrays[DOCUMENTS]).any(0)) - case.sizes[SOURCE]
        return [int(last) + side for last in lasts[:: 1 + len(lasts) // _MOST_EDGES] for side in (0, 1)]

    def constrain(self, options: Options, capabilities: Capabilities) -> Capabilities:
        if ORDER not in options or not _can_be_square(capabilities):
            return capabilities
        return replace(capabilities, fixed={**capabilities.fixed, QUERIES: SOURCE})

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """The ids serve queries and keys. So there are as many of each, and no more pairs than were drawn."""
        if DOCUMENTS not in capabilities.arrays:
            return sizes
        if not _can_be_square(capabilities):
            return with_a_key_for_each_query(sizes, capabilities)
        length = max(isqrt(sizes[QUERIES] * sizes[SOURCE]), min(sizes[SOURCE], _CHEAP))
        length = capabilities.resolve(sizes | {SOURCE: length})[SOURCE]
        return sizes | {QUERIES: length, SOURCE: length}

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if DOCUMENTS not in capabilities.arrays:
            return case
        rows = 1 if DOCUMENTS in capabilities.same_in_each_row else case.sizes[BATCH]
        ids = _starts(rows, case.sizes[SOURCE], random).cumsum(-1)
        if case.option(ORDER) == "any":
            ids = random.randint(0, 2000, 2 + ids.max() // 2)[ids % (2 + ids.max() // 2)]
        return self.placed(case.with_arrays({DOCUMENTS: ids}))

    def placed(self, case: Case) -> Case:
        """Padding belongs to the document before it, or to the first, so that a padded query has a key."""
        if (ids := case.arrays.get(DOCUMENTS)) is None or MASK not in case.arrays:
            return case
        mask = case.arrays[MASK]
        may_start: Array = mask & (mask.cumsum(-1) > 1)
        may_start = np.all(may_start, () if len(ids) > 1 else 0, keepdims=True)
        starts = may_start & (np.diff(ids, prepend=ids[:, :1]) != 0)
        if case.option(ORDER) != "any":
            return case.with_arrays({DOCUMENTS: starts.cumsum(-1)})
        first = np.maximum.accumulate(starts * np.arange(ids.shape[1]), -1)
        return case.with_arrays({DOCUMENTS: np.take_along_axis(ids, first, -1)})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if (ids := case.arrays.get(DOCUMENTS)) is None:
            return True
        is_counted = not ids[:, 0].any() and np.isin(np.diff(ids), (0, 1)).all()
        has_a_key_each = case.sizes.get(QUERIES, 0) <= case.sizes[SOURCE]
        return has_a_key_each and (bool(is_counted) or case.option(ORDER) == "any")


def _can_be_square(capabilities: Capabilities) -> bool:
    """Whether T is the harness's to choose, and not yet tied to S."""
    has_queries = QUERIES in capabilities.signature.roles and QUERIES not in capabilities.fixed
    return has_queries and SOURCE not in capabilities.tied_to(QUERIES)


def _starts(rows: int, length: int, random: Random) -> Array:
    """True where a document follows another: after one token, after half a row, or at a tile's edge."""
    usual = np.maximum(random.choice([2, 4, length / 8, length / 3, length / 2], (rows, 1)), 2)
    starts: Array = random.random_sample((rows, length)) < 1 / usual
    starts[0, random.randint(length // 3, 1 + 2 * length // 3)] = True
    for tile in (tile for tile in _TILES if tile + 1 < length and random.random_sample() < 0.4):
        starts[-1, tile * random.randint(1, 1 + (length - 2) // tile) + random.randint(-1, 2)] = True
    starts[:, 0] = False
    return starts


SHARED = Documents()
