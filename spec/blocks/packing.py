"""Sequences that are packed end to end, with running totals to tell them apart."""

from dataclasses import replace

import numpy as np

from harness.spec import BATCH, MASK, QUERIES, SOURCE, Capabilities, Case, Signature
from harness.spec.block import Options, Probe, Random
from harness.spec.blocks.ragged_rows import (
    PaddedQueries,
    goes_by_position,
    has_token_constants,
    key_lengths,
    padded,
    pads_on_the_left,
    with_key_lengths,
)
from harness.spec.ragged import APART, OFF, PACKED, PACKING_VARIABLES, QUERY_MASK, TOGETHER, is_set

_FEWER_QUERIES = {QUERIES: 7, SOURCE: 12}


class Packing(PaddedQueries):
    """Each sequence gives what it gives alone. A case holds them as padded rows."""

    options = {PACKED: (OFF, TOGETHER, APART)}
    constants = {QUERY_MASK: (BATCH, QUERIES)}
    variables = PACKING_VARIABLES
    variants = {"packing": (PACKED,)}
    switch, breaks = PACKED, ("permutation", "wider-padding")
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
        elif has_token_constants(case):
            case = case.with_options(**{PACKED: TOGETHER})
        return self.placed(case)

    def placed(self, case: Case) -> Case:
        if not is_set(case, PACKED) or MASK not in case.arrays:
            return case
        is_apart, queries = case.options[PACKED] == APART, case.sizes[QUERIES]
        on_the_left = is_apart and pads_on_the_left(case)
        lengths = key_lengths(case, on_the_left)
        lengths[0] += not lengths.any()
        if case.option("rope_scaling"):  # which may go by each sequence's length, or by the longest
            lengths[:] = case.sizes[SOURCE]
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
        fits = (
            is_square if case.options[PACKED] == TOGETHER else not (is_square and has_token_constants(case))
        )
        return fits and super().admits(case, capabilities)
