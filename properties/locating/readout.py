"""Reads out of the code which keys each query reads.

With zero queries, all the keys that a row reads have one weight. Values that mark keys then count them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import numpy as np

from harness.spec import (
    BIAS,
    JUDGED_AS,
    MASK,
    PAIR_MASK,
    SOURCE,
    Array,
    Capabilities,
    Case,
    Gradient,
    Results,
)
from harness.spec.block import Random
from harness.spec.blocks.absorbed import LATENT_QUERY
from harness.spec.blocks.alignment import query_positions
from harness.spec.formula import Formula
from harness.spec.large_case import CompactArray, LargeCase

MARK = 16.0  # keeps a weight of 1 / S clear of float16's subnormal numbers
MOST_RETURNED = 7_000_000  # numbers, which fit in a worker's reply in any dtype
FEWEST_GROUPS = 8  # that keys are sorted into at once. Narrower values take several calls
UNREAD = 0.05  # of the weight that a key has when every key is read
EQUAL = 0.1  # how far a weight may be from a whole multiple of the row's least, as a share of that
MOST_ROUNDS = 4

Row = tuple[int, int, int]  # batch, head and query


@dataclass(frozen=True)
class Misread:
    """Keys that one row reads more or less often than it should."""

    row: Row
    keys: Array
    times: int  # that each is read
    due: int
    position: int  # of the query
    backward: bool = False

    def __str__(self) -> str:
        first, last, count = int(self.keys[0]), int(self.keys[-1]), len(self.keys)
        keys = (
            f"keys {first:,} to {last:,}"
            if last - first < count
            else f"{count:,} keys from {first:,} to {last:,}"
        )
        keys = f"key {first:,}" if count == 1 else keys
        how = f"reads {keys} {'twice' if self.times == 2 else f'{self.times} times'}"
        how = how if self.due else f"reads {keys}, which it should not"
        how = how if self.times else f"does not read {keys}, which it should"
        batch, head, query = self.row
        place = f" (B={batch}, H={head})" * bool(batch or head)
        return f"{'in the backward pass, ' * self.backward}row {query:,}{place} {how}"


def can_be_read_out(capabilities: Capabilities) -> bool:
    """The code averages the values that it is given, with no projection."""
    projects = capabilities.arrays & capabilities.signature.layers
    takes_heads = capabilities.arrays >= {"query", "keys", "values"} and not projects
    return takes_heads and "context" in capabilities.outputs and "H" in capabilities.signature.axes("query")


@dataclass
class MaskReadout:
    """For the sizes, masks and options of one case."""

    formula: Formula
    case: Case
    run: Callable[[Case], Results]
    outputs: Sequence[str] = ("context",)  # that the code returns

    def __post_init__(self) -> None:
        self._shape = self.formula.signature.shape("context", self.case.sizes)
        self._source, self._width = self.case.sizes[SOURCE], self._shape[-1]
        self._groups = max(self._width, FEWEST_GROUPS)
        # Each key has a group and a sign. The signs cancel in pairs, so that a group's sum stays small
        # enough for bfloat16 to show one key more or less. No tile holds whole pairs of an odd count.
        count = self._groups - 1 + self._groups % 2
        turn, self._group = np.divmod(np.arange(self._source), count)
        flips = Random(0).choice([-1.0, 1.0], (turn[-1] // 2 + 1, count))
        self._sign = flips[turn // 2, self._group] * (1 - 2 * (turn % 2))
        self.suspects = 0  # rows whose sums are off

    def forward(self) -> Misread | None:
        """Sums only point at a row. What is reported was seen key by key."""
        if not self.formula.levelled(self.case):
            return None
        rows, due, counts = self._sums_due()
        got = self._read(np.arange(self._source), self._group, self._sign, rows)[..., : due.shape[-1]]
        excess = np.abs(got * counts - due) - 4 * JUDGED_AS[self.case.dtype].storage * np.abs(due)
        off = np.nan_to_num(excess, nan=0, posinf=0).max(-1) * (counts[..., 0] > 0)
        self.suspects = int((wrong := off > 0.4).sum())
        if not self.suspects:
            return None
        earliest = np.argwhere(np.moveaxis(wrong, 2, 0))[0][[1, 2, 0]]
        for batch, head, at in dict.fromkeys([tuple(earliest), np.unravel_index(off.argmax(), off.shape)]):
            if found := self._in_row((int(batch), int(head), int(rows[at])), got[batch, head, at]):
                return found
        return None

    def backward(self) -> Misread | None:
        """A gradient fed into one row and channel comes back in the values' as that row's weights."""
        if not self.formula.levelled(self.case):
            return None
        case = self._blank
        rows = np.arange(self._shape[2]) if self.case.rows is None else self.case.rows
        group, width = case.sizes["H"] // case.sizes["Hkv"], self._width
        for start in range(0, min(len(rows), FEWEST_GROUPS * width), width):
            chosen = rows[start : start + width]
            fed = np.zeros((*self._shape[:2], len(chosen), width))
            fed[:, group - 1 :: group] = MARK * np.eye(len(chosen), width)
            if isinstance(case, LargeCase):
                case = replace(case, rows=chosen, positions=np.arange(self._source))
            else:
                fed = np.pad(fed, [(0, 0), (0, 0), (start, len(rows) - start - len(chosen)), (0, 0)])
            got = self.run(replace(case, upstream={"context": fed})).get(Gradient("values"))
            if got is None:
                return None
            readable = self._readable(chosen)
            for at, batch, shared in np.ndindex(len(chosen), *got.shape[:2]):
                row = (batch, (shared + 1) * group - 1, int(chosen[at]))
                times = self._times(got[batch, shared, :, at] / MARK)
                if times is not None and (wrong := times != (due := readable[row[0], row[1], at])).any():
                    first = wrong.argmax()
                    keys = np.flatnonzero((times == times[first]) & (due == due[first]))
                    return Misread(row, keys, int(times[first]), int(due[first]), self._position(row), True)
        return None

    def marking(self, keys: Array) -> Case:
        """The case in which the context's first channel is the weight of these keys."""
        values = np.zeros((self._source, self._width), np.float32)
        values[keys, 0] = 1
        return self._with_values(values)

    @cached_property
    def _blank(self) -> Case:
        """Every score is 0."""
        case = (self.formula.levelled(self.case) or self.case).forward_only()
        names = ("query", LATENT_QUERY, BIAS)
        if isinstance(case, LargeCase):
            zeroed = {
                n: replace(a, pool=np.zeros_like(a.pool)) for n, a in case.compact.items() if n in names
            }
            return case.with_compact(zeroed)
        return case.with_arrays({n: np.zeros_like(a) for n, a in case.arrays.items() if n in names})

    def _with_values(self, values: Array) -> Case:
        case, shape = self._blank, self.formula.signature.shape("values", self.case.sizes)
        if isinstance(case, LargeCase):
            which = np.broadcast_to(np.arange(self._source), shape[:-1])
            return case.with_compact({"values": CompactArray.of_rows(values, which)})
        return case.with_arrays({"values": np.broadcast_to(values, shape).astype(float)})

    def _read(self, keys: Array, groups: Array, signs: Array, rows: Array) -> Array:
        """[B, H, rows, groups]: the sum of the weights times the signs, over each group's keys."""
        parts = []
        for first in range(0, groups.max() + 1, self._width):
            values = np.zeros((self._source, self._width), np.float32)
            now = (first <= groups) & (groups < first + self._width)
            values[keys[now], groups[now] - first] = MARK * signs[now]
            if isinstance(case := self._with_values(values), LargeCase):
                parts.append(self.run(replace(case, rows=rows))["context"])
            else:
                parts.append(self.run(case)["context"][:, :, rows])
        sums: Array = np.concatenate(parts, -1)[..., : groups.max() + 1] / MARK
        return sums

    def _readable(self, rows: Array) -> Array:
        if isinstance(self.case, LargeCase):
            return self.formula.readable(replace(self.case, rows=rows).at_rows(inputs=False))
        return self.formula.readable(self.case)[:, :, rows]

    def _position(self, row: Row) -> int:
        return int(query_positions(replace(self.case, rows=np.array(row[2:])))[0])

    def _sums_due(self) -> tuple[Array, Array, Array]:
        """Rows, each one's sum of signs for each group, and how many keys each reads.

        Of a large case, the sampled rows. Or every row, if each reads one stretch and all can be sent back.
        """
        case, every = self.case, np.arange(self._shape[2])
        marks = np.zeros((self._source, self._group.max() + 2), np.float32)
        marks[np.arange(self._source), self._group], marks[:, -1] = self._sign, 1
        rows = every if case.rows is None else case.rows
        sums = self._readable(rows).astype(np.float32) @ marks
        returned = sum(prod(self.formula.signature.shape(name, case.sizes)) for name in self.outputs)
        if isinstance(case, LargeCase) and PAIR_MASK not in case.compact and returned <= MOST_RETURNED:
            own, reach = query_positions(replace(case, rows=every)), case.option("window") or np.inf
            ends = np.clip(
                [own - reach + 1, own + (1 if case.option("causal", True) else reach)], 0, self._source
            )
            real = case.arrays.get(MASK, np.ones((1, self._source), bool))
            running = np.pad(marks * real[:, None, :, None], [(0, 0), (0, 0), (1, 0), (0, 0)]).cumsum(2)
            by_stretch = running[:, :, ends[1].astype(int)] - running[:, :, ends[0].astype(int)]
            if (by_stretch[:, :, rows] == sums).all():
                rows, sums = every, by_stretch
        return rows, sums[..., :-1], sums[..., -1:]

    def _times(self, weights: Array) -> Array | None:
        """How often each key is read. None if these are not the weights of any mask."""
        read = np.abs(weights) > UNREAD / self._source
        times = weights / np.abs(weights[read]).min() if read.any() else weights
        whole = np.round(times) * read
        is_a_mask = np.isfinite(weights).all() and (np.abs(times - whole) < EQUAL * whole.clip(1)).all()
        return whole.astype(int) if is_a_mask and 0 <= whole.min() <= whole.max() <= 4 else None

    def _in_row(self, row: Row, sums: Array) -> Misread | None:
        """Follows the group whose sum is furthest off down to single keys, and then looks around."""
        due = self._readable(np.array(row[2:]))[row[0], row[1], 0].astype(int)
        weights = np.full(self._source, np.nan)

        def read(keys: Array, groups: Array, signs: Array) -> Array:
            return np.asarray(self._read(keys, groups, signs, np.array(row[2:]))[row[0], row[1], 0])

        def look_at(keys: Array) -> None:
            if (keys := np.unique(keys[np.isnan(weights[keys])])).size:
                weights[keys] = np.nan_to_num(
                    read(keys, np.arange(keys.size), np.ones(keys.size)), nan=np.inf
                )

        def misread() -> Array | None:
            """For each key, how often it is read if that is wrong; -1 if it is right, and -2 if unknown."""
            known = ~np.isnan(weights)
            if (times := self._times(weights[known])) is None:
                return None
            state = np.full(self._source, -2)
            state[known] = np.where(times == due[known], -1, times)
            return state

        half = self._groups // 2
        edges = np.flatnonzero(np.diff(due))[: half // 2]
        look_at(np.concatenate([edges, edges + 1, _spread(np.flatnonzero(due), half)]))
        keys, groups = np.arange(self._source), self._group
        while (state := misread()) is not None and state.max() < 0 and keys.size:
            unit = np.nanmax(weights)
            errors = np.abs(sums / unit - np.bincount(groups, (self._sign * due)[keys], len(sums)))
            if (keys := keys[groups == errors.argmax()]).size <= 3 * self._groups:
                look_at(keys)
                keys = keys[:0]
            else:
                groups = np.arange(keys.size) * self._groups // keys.size
                sums = read(keys, groups, self._sign[keys])
        if state is None or state.max() < 0:
            return None
        key = int((state >= 0).argmax())
        times, alike = int(state[key]), np.flatnonzero(due == due[key])
        for round_ in range(MOST_ROUNDS + 1):
            (before, first), (last, after) = _run_around(
                state[alike], int(np.searchsorted(alike, key)), times
            )
            gaps = [alike[before + 1 : first][::-1], alike[last + 1 : after]]
            if round_ == MOST_ROUNDS or not any(map(len, gaps)):
                break
            look_at(np.concatenate([_spread(gap, half) for gap in gaps]))
            if (state := misread()) is None:
                return None
        return Misread(row, alike[first : last + 1], times, int(due[key]), self._position(row))


def _spread(keys: Array, count: int) -> Array:
    """Evenly, with the first and the last."""
    spread: Array = keys[np.linspace(0, len(keys) - 1, min(count, len(keys))).round().astype(int)]
    return spread


def _run_around(state: Array, at: int, value: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """On each side of `at`: the nearest place known to hold another value, and the furthest short of it
    that is known to hold this one."""
    others = np.flatnonzero((state != value) & (state != -2))
    before, after = int(others[others < at].max(initial=-1)), int(others[others > at].min(initial=len(state)))
    same = before + 1 + np.flatnonzero(state[before + 1 : after] == value)
    return (before, int(same[0])), (int(same[-1]), after)
