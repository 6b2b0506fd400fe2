"""The names by which a case says how its rows, of unequal lengths, are put to the code."""

import numpy as np

from harness.spec.case import Case
from harness.spec.precision import Array
from harness.spec.signature import BATCH, MASK, QUERIES, SOURCE

OFF = "none"
QUERY_MASK = "query_mask"  # [B, T], False at a padded query

PACKED = "packed"
TOGETHER, APART = "together", "apart"  # whether each sequence has as many queries as keys

# Its value is made of these words. The first says how the lengths are told: a tensor, one int, or not at all.
KV_CACHE = "kv_cache"
RAGGED, EVEN, WHOLE = "ragged", "even", "whole"
PAGED, INDEXED, LEFTPAD = "paged", "indexed", "leftpad"
PAGE_SIZE, APPEND, CACHE_ROPE = "page_size", "append", "cache_rope"
STALE = "stale"  # what the unused slots hold
ROTARY_STEP = 16  # flash-attention turns a multiple of this many channels

WITH_LSE, SLOPES_FORM, NUM_SPLITS = "with_lse", "slopes_form", "num_splits"
BEAMS = "beams"

CACHE_OPTIONS = (KV_CACHE, PAGE_SIZE, APPEND, CACHE_ROPE, STALE)
# They change how the code is called, and no result. The harness acts on them, so they need not be passed.
ENCODING_OPTIONS = (PACKED, *CACHE_OPTIONS, WITH_LSE, SLOPES_FORM, NUM_SPLITS, BEAMS)

PACKING_VARIABLES = (
    "cu_seqlens",
    "cu_seqlens_q",
    "cu_seqlens_k",
    "max_seqlen",
    "max_seqlen_q",
    "max_seqlen_k",
)
CACHE_VARIABLES = (
    *("cache_seqlens", "block_table", "cache_batch_idx", "cache_leftpad"),
    *("new_keys", "new_values", "rotary_cos", "rotary_sin"),
)


def is_set(case: Case, option: str) -> bool:
    return case.options.get(option, OFF) != OFF


def cache_form(case: Case) -> list[str]:
    """Empty if the keys are in no cache."""
    return str(case.options[KV_CACHE]).split() if is_set(case, KV_CACHE) else []


def appended(case: Case) -> int:
    """How many of each row's keys the call itself adds to the cache."""
    if not {RAGGED, EVEN}.intersection(cache_form(case)) or is_set(case, PACKED):
        return 0
    return {"each": case.sizes[QUERIES], "one": 1}.get(str(case.options.get(APPEND)), 0)


def real_keys(case: Case) -> Array:
    """[B, S]"""
    return case.arrays.get(MASK, np.ones((case.sizes[BATCH], case.sizes[SOURCE]), bool))


def real_queries(case: Case) -> Array | None:
    """[B, T], or None if the code is given every query. Without an axis T, each key is a query."""
    if QUERIES not in case.sizes or case.options.get(PACKED) == TOGETHER:
        return case.arrays.get(MASK)
    return case.arrays.get(QUERY_MASK) if is_set(case, PACKED) else None


def token_constants(case: Case) -> dict[str, Array]:
    """Such as positions, which serve a token both as a query and as a key."""
    return {name: array for name, array in case.arrays.items() if array.dtype.kind == "i"}


def window_sides(case: Case) -> list[int]:
    """The reach of each side on which a window limits a query."""
    sides = (case.option(name) for name in ("window", "window_left", "window_right"))
    return [side for side in sides if side is not None and side >= 0]


def has_open_lse(case: Case) -> bool:
    """Causal flash-attention adds slope * j for ALiBi. That shifts its lse from the one that it documents."""
    is_causal = case.option("causal") or case.option("window_right") == 0
    return bool(is_set(case, SLOPES_FORM) and is_causal)
