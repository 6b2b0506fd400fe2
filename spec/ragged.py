"""The names by which a case says how its rows, of unequal lengths, are put to the code."""

import numpy as np

from harness.spec.case import Case
from harness.spec.precision import Array
from harness.spec.signature import BATCH, MASK, QUERIES, SOURCE

QUERY_MASK = "query_mask"  # [B, T], False at a padded query

PACKED = "packed"
TOGETHER, APART = "together", "apart"  # whether each sequence has as many queries as keys

# Its value is made of these words. The first says how the lengths are told: a tensor, one int, or not at all.
KV_CACHE = "kv_cache"
RAGGED, EVEN, WHOLE = "ragged", "even", "whole"
PAGED, INDEXED, LEFTPAD = "paged", "indexed", "leftpad"
PAGE_SIZE, APPEND, CACHE_ROPE = "page_size", "append", "cache_rope"
STALE = "stale"  # no binding's option. It asks for unused slots of NaN or inf

WITH_LSE = "with_lse"
BEAMS = "beams"
ENCODING_OPTIONS = (PACKED, KV_CACHE, PAGE_SIZE, APPEND, CACHE_ROPE, WITH_LSE, BEAMS)


def is_set(case: Case, option: str) -> bool:
    return case.options.get(option, "none") != "none"


def cache_form(case: Case) -> list[str]:
    """Empty if the keys are in no cache. A cache has no backward pass."""
    return str(case.options[KV_CACHE]).split() if is_set(case, KV_CACHE) and not case.upstream else []


def real_keys(case: Case) -> Array:
    """[B, S]"""
    return case.arrays.get(MASK, np.ones((case.sizes[BATCH], case.sizes[SOURCE]), bool))


def real_queries(case: Case) -> Array | None:
    """[B, T], or None if the code is given every query. Without an axis T, each key is a query."""
    if QUERIES not in case.sizes or case.options.get(PACKED) == TOGETHER:
        return case.arrays.get(MASK)
    return case.arrays.get(QUERY_MASK) if is_set(case, PACKED) else None


def window_sides(case: Case) -> list[int]:
    """The reach of each side on which a window limits a query."""
    sides = (case.option(name) for name in ("window", "window_left", "window_right"))
    return [side for side in sides if side is not None and side >= 0]
