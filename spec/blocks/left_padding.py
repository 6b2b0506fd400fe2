"""Prompts of unequal lengths, padded on the left so that they end together."""

import numpy as np

from harness.spec import BATCH, MASK, SOURCE, Array, Case, Signature
from harness.spec.block import Probe
from harness.spec.blocks.cache import CHUNK_STARTS
from harness.spec.blocks.ragged_rows import PaddedQueries, key_lengths, with_key_lengths
from harness.spec.blocks.rope_table import table_of

_LONGER = {SOURCE: 14}


class LeftPadding(PaddedQueries):
    """Each row gives what its real tokens give alone. RoPE sees only distances, so it needs no shift."""

    constants = {MASK: (BATCH, SOURCE)}
    variants = {"left_padding": (MASK,)}
    probes = (
        Probe("left padding", (MASK,), _LONGER),
        Probe("left padding", (MASK,), _LONGER, {"rope": "none".__ne__}),
        Probe("left padding", (MASK,), _LONGER, {"window": bool}),
    )

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if (queries := super().visible(signature, case)) is None:
            return None
        both: Array = queries & case.arrays[MASK][:, None, None]
        return both

    def placed(self, case: Case) -> Case:
        if MASK not in case.arrays:
            return case
        lengths, size = np.maximum(key_lengths(case, True), 1), case.sizes[SOURCE]
        if case.upstream:  # a padded query's result may be NaN, which a backward pass would spread
            lengths = np.full_like(lengths, size)
        if case.option("chunks") == "prefill":  # every prompt has a token, and no step is padding
            lengths = np.maximum(lengths, case.arrays[CHUNK_STARTS][1:].sum() + 1)
        if table_of(case.options).depends_on_length:  # which may go by the longest row
            lengths[lengths.argmax()] = size
        return with_key_lengths(case, lengths, True)
