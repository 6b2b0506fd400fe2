"""Packed sequences and flash-attention's KV cache, for the numpy reference: one sequence at a time."""

from collections.abc import Callable
from functools import wraps
from itertools import pairwise
from typing import Any

import numpy as np

Arguments = dict[str, Any]
OF_QUERIES, OF_KEYS = ("query", "latent_query", "d_context", "d_output", "d_lse"), ("keys", "values")
OF_TOKENS = ("positions", "documents", "mrope_positions")
OF_PAIRS = ("pairs", "bias", "d_weights")  # these stay padded


class SlotCache:
    """Keys and values as [rows or pages, Hkv, slots, width]."""

    def __init__(self, given: Arguments) -> None:
        self.given, self.stores = given, {name: given[name] for name in OF_KEYS}
        batch, self.page = len(given["real"]), given["keys"].shape[2]
        self.table = given["block_table"]
        if self.table is None:
            chosen = given["cache_batch_idx"]
            self.table = (np.arange(batch) if chosen is None else chosen)[:, None]
        self.room = self.page * self.table.shape[1]
        told = self.room if given["cache_seqlens"] is None else given["cache_seqlens"]
        self.filled = np.broadcast_to(told, batch)
        self.firsts = np.zeros(batch, int) if given["cache_leftpad"] is None else given["cache_leftpad"]
        self.added = 0 if given["new_keys"] is None else given["new_keys"].shape[2]

    def located(self, row: int, first: int, end: int) -> Any:
        """An index that gives those tokens of a sequence as [tokens, Hkv, width]."""
        page, slot = np.divmod(np.arange(first, min(end, self.room)), self.page)
        return self.table[row, page], slice(None), slot

    def append(self, row: int) -> None:
        start = self.filled[row]
        fresh = {
            "keys": self.turned(self.given["new_keys"][row], row),
            "values": self.given["new_values"][row],
        }
        for name, store in self.stores.items():
            store[self.located(row, start, start + self.added)] = fresh[name].swapaxes(0, 1)

    def read(self, row: int) -> Arguments:
        if self.added:
            self.append(row)
        used = self.filled[row] + self.added
        found = {n: store[self.located(row, self.firsts[row], used)] for n, store in self.stores.items()}
        return {name: tokens.swapaxes(0, 1)[None] for name, tokens in found.items()}

    def turned_queries(self, q: Any, row: int) -> Any:
        sides = [self.given.get(name) for name in ("window", "window_left", "window_right")]
        is_local = any(side is not None and side >= 0 for side in sides)
        return self.turned(q, row, advance=self.given["causal"] or is_local)

    def turned(self, x: Any, row: int, advance: bool = True) -> Any:
        if self.given["rotary_cos"] is None:
            return x
        slots = self.filled[row] + np.arange(x.shape[-2]) * advance
        c, s = self.given["rotary_cos"][slots], self.given["rotary_sin"][slots]
        half, result = c.shape[1], x.copy()
        in_halves = self.given["cache_rope"] == "half"
        re, im = (
            (np.s_[:half], np.s_[half : 2 * half])
            if in_halves
            else (np.s_[: 2 * half : 2], np.s_[1 : 2 * half : 2])
        )
        result[..., re], result[..., im] = x[..., re] * c - x[..., im] * s, x[..., re] * s + x[..., im] * c
        return result


class Sequences:
    """Splits a call's arguments into those of one call for each sequence."""

    def __init__(self, given: Arguments) -> None:
        self.given, self.is_packed = given, given["cu_seqlens_q"] is not None
        self.store = SlotCache(given) if is_in_a_cache(given) else None
        self.shape = given["pairs"].shape
        if self.is_packed:
            self.query_spans = [slice(*ends) for ends in pairwise(given["cu_seqlens_q"])]
            self.key_spans = [slice(*ends) for ends in pairwise(given["cu_seqlens_k"])]

    def rows(self) -> list[int]:
        """Those that have a query."""
        spans = enumerate(self.query_spans) if self.is_packed else ()
        return [row for row, span in spans if span.stop > span.start] or list(range(self.shape[0]))

    def index(self, name: str, row: int) -> Any:
        """Of a sequence's part of an array."""
        if not self.is_packed:
            return np.s_[..., row : row + 1, :] if name in OF_TOKENS else np.s_[row : row + 1]
        span = self.query_spans[row] if name in OF_QUERIES else self.key_spans[row]
        return np.s_[..., span] if name in (*OF_TOKENS, "d_lse") else np.s_[..., span, :]

    def alone(self, row: int) -> Arguments:
        given = {name: value for name, value in self.given.items() if value is not None}
        own = {n: a[self.index(n, row)] for n, a in given.items() if n in (*OF_QUERIES, *OF_KEYS, *OF_TOKENS)}
        if self.store:
            own |= self.store.read(row)
            own["query"] = self.store.turned_queries(own["query"], row)
        queries, keys = own["query"].shape[-2], own.get("keys", own["query"]).shape[-2]
        own |= {n: self.fitted(given[n][[row]], queries, max(keys, 1)) for n in OF_PAIRS if n in given}
        own["real"] = np.full((1, 1, 1, max(keys, 1)), keys > 0)
        for name in OF_KEYS if not keys else ():  # one hidden key stands for none
            own[name] = np.zeros((*own[name].shape[:-2], 1, own[name].shape[-1]), own[name].dtype)
        if mask_mod := given.get("mask_mod"):
            own["mask_mod"] = lambda b, *indices: mask_mod(b + row, *indices)
        if score_mod := given.get("score_mod"):
            own["score_mod"] = lambda score, b, *indices: score_mod(score, b + row, *indices)
        if "alibi_slopes" in given:
            own["alibi_slopes"] = given["alibi_slopes"][[row]]
        return self.given | own | {"seed": given.get("seed", 0) + row}

    def fitted(self, pairs: Any, queries: int, keys: int, mode: Any = "edge") -> Any:
        """Cut or padded to those lengths, on the side where the padding lies."""
        step = -1 if self.given["align"] == "bottom_right" and self.given["packed"] != "together" else 1
        kept = pairs[:, :, ::step, ::step][:, :, :queries, :keys]
        lacking = [(0, 0), (0, 0), (0, queries - kept.shape[2]), (0, keys - kept.shape[3])]
        return np.pad(kept, lacking, mode)[:, :, ::step, ::step]


def is_in_a_cache(given: Arguments) -> bool:
    return any(given.get(name) is not None for name in ("cache_seqlens", "block_table", "cache_batch_idx"))


def is_served(given: Arguments) -> bool:
    return given.get("cu_seqlens_q") is not None or is_in_a_cache(given)


def by_sequence(attend: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(attend)
    def served(**given: Any) -> Any:
        if not is_served(given):
            return attend(**given)
        batch = Sequences(given)
        answers = {row: attend(**batch.alone(row)) for row in batch.rows()}
        contexts, _, outputs, sums, _ = zip(*answers.values(), strict=True)
        shares = np.zeros(batch.shape, contexts[0].dtype)
        for row, answer in answers.items():
            shares[row] = batch.fitted(answer[1], batch.shape[2], batch.shape[3], "constant")[0]
        context, output, lse = (
            np.concatenate(parts, axis * batch.is_packed)
            for parts, axis in ((contexts, 2), (outputs, 1), (sums, 2))
        )
        return context, shares, output, lse, None

    return served


def gradients_by_sequence(backward: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(backward)
    def served(**given: Any) -> Any:
        if not is_served(given):
            return backward(**given)
        batch, totals = Sequences(given), dict[str, Any]()
        for row in batch.rows():
            for name, part in backward(**batch.alone(row)).items():
                total = totals.setdefault(name, np.zeros_like(given[name]))
                own = total[batch.index(name, row)] if name in (*OF_QUERIES, *OF_KEYS) else total
                own += part if own.size else 0
        return totals

    return served
