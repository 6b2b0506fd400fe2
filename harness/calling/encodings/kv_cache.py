"""Lays a case's keys and values out in a cache, as flash-attention's `flash_attn_with_kvcache` takes them."""

from functools import cached_property, lru_cache

import numpy as np

from harness.spec import BATCH, QUERIES, SOURCE, Array, Case
from harness.spec.precision import LARGEST
from harness.spec.ragged import (
    CACHE_ROPE,
    EVEN,
    INDEXED,
    LEFTPAD,
    PAGE_SIZE,
    PAGED,
    ROTARY_STEP,
    STALE,
    WHOLE,
    appended,
    cache_form,
    is_set,
    real_keys,
    window_sides,
)

CACHED = ("keys", "values")
_SPARE_SLOTS = (17, 3, 1, 0, 5)  # after the longest row
_SPARE_ROWS = 2  # or pages, that belong to no sequence
_STALE_NUMBERS = np.random.RandomState(0).randint(-24, 25, 1009) / 8  # which every dtype holds


class CacheLayout:
    """Where each token lies. Caches are [rows or pages, Hkv, slots, width], like the case's own arrays."""

    def __init__(self, case: Case) -> None:
        self._case, form, random = case, cache_form(case), np.random.RandomState(case.seed)
        self._real, batch, source = real_keys(case), case.sizes[BATCH], case.sizes[SOURCE]
        lengths = self._real.sum(-1)
        starts = random.randint(6 + source // 3, size=batch) * (LEFTPAD in form)
        self._past = starts + lengths - appended(case)  # the slot of each row's first new token
        # flash-attention drops a window that is as long as the cache, and then turns the queries otherwise.
        reach = max(window_sides(case), default=0) + 1 if is_set(case, CACHE_ROPE) else 0
        spare = 0 if WHOLE in form else _SPARE_SLOTS[case.seed % len(_SPARE_SLOTS)]
        self._room = max(source, reach, int((starts + lengths).max())) + spare

        self._slots = case.option(PAGE_SIZE) if PAGED in form else self._room
        pages = -(-self._room // self._slots)  # of each sequence
        self._room, is_shuffled = pages * self._slots, PAGED in form or INDEXED in form
        self._rows = batch * pages + _SPARE_ROWS * is_shuffled
        order = random.permutation(self._rows) if is_shuffled else np.arange(batch)
        table = order[: batch * pages].reshape(batch, pages)

        row, token = np.nonzero(np.arange(source) < lengths[:, None])
        page, slot = np.divmod(starts[row] + token, self._slots)
        self._places = np.stack([table[row, page], slot])
        self._is_new = starts[row] + token >= self._past[row]
        self.new_places = tuple(self._places[:, self._is_new])  # the row or page of each, and its slot
        indices = {
            "cache_seqlens": (self._past, WHOLE not in form),
            "block_table": (table, PAGED in form),
            "cache_batch_idx": (table[:, 0], INDEXED in form),
            "cache_leftpad": (starts, LEFTPAD in form),
        }
        self.variables: dict[str, Array | int] = {
            n: a.astype(np.int32) for n, (a, on) in indices.items() if on
        }
        if EVEN in form:
            self.variables["cache_seqlens"] = int(self._past[0])
        if is_set(case, CACHE_ROPE):
            self.variables["rotary_cos"], self.variables["rotary_sin"] = self._tables

    def cache(self, name: str, updated: bool = False) -> Array:
        """Before the call, or as it should be afterwards."""
        tokens, held = self._tokens(name), ~self._is_new | updated
        shape = (self._rows, self._slots, *tokens.shape[1:])
        cache = np.resize(self._stale(name).astype(tokens.dtype), shape)
        cache[tuple(self._places[:, held])] = tokens[held]
        return cache.swapaxes(1, 2)

    def new(self, name: str) -> Array:
        """[B, Hkv, new tokens, width]"""
        tokens = self._tokens(name)[self._is_new]
        new = tokens.reshape(len(self._past), -1, *tokens.shape[1:]).swapaxes(1, 2)
        return self._turned_back(new, np.arange(new.shape[2])) if name == "keys" else new

    def queries(self) -> Array:
        """With neither causality nor a window, all of a row's stand at its first new token."""
        case = self._case
        advance = bool(case.option("causal") or window_sides(case))
        return self._turned_back(case.arrays["query"], np.arange(case.sizes[QUERIES]) * advance)

    def _tokens(self, name: str) -> Array:
        tokens: Array = self._case.arrays[name].swapaxes(1, 2)[self._real]
        return tokens

    def _stale(self, name: str) -> Array:
        content, _, only = str(self._case.options.get(STALE)).partition(" ")
        largest = min(LARGEST[self._case.dtype], LARGEST["float32"])
        extremes = {"nan": [np.nan], "inf": [np.inf, largest, -np.inf, -largest, np.inf]}
        if content in extremes and only in ("", name):
            return np.array(extremes[content])
        return np.roll(_STALE_NUMBERS, CACHED.index(name))

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        """Of random quarter turns. They are exact in every dtype, so the formula need not know of them."""
        case = self._case
        turned = ROTARY_STEP * (case.sizes["D"] // ROTARY_STEP if case.seed % 3 else 1)
        shape = self._room + case.sizes[QUERIES], turned // 2
        quarters = np.random.RandomState(case.seed).randint(4, size=shape)
        return np.array([1.0, 0, -1, 0])[quarters], np.array([0.0, 1, 0, -1])[quarters]

    def _turned_back(self, x: Array, steps: Array) -> Array:
        """What gives `x` once the code has turned it, at that many slots past the cached tokens."""
        if not is_set(self._case, CACHE_ROPE):
            return x
        cos, sin = (table[self._past[:, None] + steps][:, None] for table in self._tables)
        pair = np.arange(cos.shape[-1])
        is_half = self._case.options[CACHE_ROPE] == "half"
        first, second = (pair, pair + len(pair)) if is_half else (2 * pair, 2 * pair + 1)
        before = x.copy()
        before[..., first] = x[..., first] * cos + x[..., second] * sin
        before[..., second] = x[..., second] * cos - x[..., first] * sin
        return before


@lru_cache(1)
def layout_of(case: Case) -> CacheLayout:
    return CacheLayout(case)
