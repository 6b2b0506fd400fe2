"""Sequences that are packed end to end, with running totals to tell them apart."""

from dataclasses import replace

import numpy as np

from harness.spec import BATCH, MASK, QUERIES, SOURCE, Array, Capabilities, Case, Signature
from harness.spec.block import Options, Probe, Random
from harness.spec.blocks.ragged_rows import (
    OF_PADDING,
    PaddedQueries,
    goes_by_position,
    key_lengths,
    padded,
    pads_on_the_left,
    with_key_lengths,
)
from harness.spec.blocks.rope_table import table_of
from harness.spec.ragged import (
    APART,
    OFF,
    PACKED,
    PACKING_VARIABLES,
    QUERY_MASK,
    TOGETHER,
    is_set,
    token_constants,
)

_FEWER_QUERIES = {QUERIES: 7, SOURCE: 12}


class Packing(PaddedQueries):
    """Each sequence gives what it gives alone. A case holds them as padded rows."""

    options = {PACKED: (OFF, TOGETHER, APART)}
    constants = {QUERY_MASK: (BATCH, QUERIES)}
    variables = PACKING_VARIABLES
    variants = {"packing": (PACKED,)}
    switch, breaks = PACKED, OF_PADDING
    probes = (
        Probe("packing", (MASK,), _FEWER_QUERIES, {PACKED: APART.__eq__}),
        Probe("packing", (MASK,), _FEWER_QUERIES, {PACKED: APART.__eq__, "causal": bool}),
    )

    def is_on(self, signature: Signature, case: Case) -> bool:
        return is_set(case, PACKED)

    def constrain(self, options: Options, capabilities: Capabilities) -> Capabilities:
        if options.get(PACKED) != TOGETHER or capabilities.fixed.keys() & {QUERIES, SOURCE}:
            return capabilities
        return replace(capabilities, fixed={**capabilities.fixed, QUERIES: SOURCE})

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if not is_set(case, PACKED):
            return case
        if case.sizes[QUERIES] != case.sizes[SOURCE]:
            case = case.with_options(**{PACKED: APART})
        elif token_constants(case):
            case = case.with_options(**{PACKED: TOGETHER})
        return self.placed(case)

    def placed(self, case: Case) -> Case:
        if not is_set(case, PACKED) or MASK not in case.arrays:
            return case
        is_apart, queries = case.options[PACKED] == APART, case.sizes[QUERIES]
        on_the_left = is_apart and pads_on_the_left(case)
        lengths = key_lengths(case, on_the_left)
        lengths[0] += not lengths.any()
        if table_of(case.options).depends_on_length:  # each sequence's own, or the longest: make them agree
            lengths[:] = case.sizes[SOURCE]
            case = case.with_arrays({n: _as_in_the_furthest_row(a) for n, a in token_constants(case).items()})
        case = with_key_lengths(case, lengths, on_the_left)
        if not is_apart:
            return case.without(QUERY_MASK)
        if QUERY_MASK in case.arrays:
            counts = np.maximum(case.arrays[QUERY_MASK].sum(-1), 1)
        elif case.arrays[MASK].all():
            return case
        else:
            counts = Random(case.seed).randint(1, queries + 1, len(lengths))
        if goes_by_position(case):
            counts = np.minimum(counts, np.where(lengths, lengths, queries))
        return case.with_arrays({QUERY_MASK: padded(counts, queries, on_the_left)})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if not is_set(case, PACKED):
            return True
        is_square = case.sizes[QUERIES] == case.sizes[SOURCE]
        fits = is_square if case.options[PACKED] == TOGETHER else not (is_square and token_constants(case))
        return fits and super().admits(case, capabilities)


def _as_in_the_furthest_row(positions: Array) -> Array:
    """[..., B, S]"""
    row = np.unravel_index(positions.argmax(), positions.shape)[-2]
    return positions[..., [row] * positions.shape[-2], :]
