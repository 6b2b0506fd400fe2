"""Reads the dropout masks of a run out of its results. docs/training.md explains how."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import ceil

import numpy as np

from harness.spec import HALF_DTYPES, SOURCE, WEIGHTS, Array, Capabilities, Case
from harness.spec.ball import RADII_ALLOWED
from harness.spec.blocks.dropout import UNKNOWN
from harness.spec.formula import Balls

_KEYS, _KEYS_IN_HALF = 6, 2  # of a group, whose every subset is tried
_CHANNELS = 16  # of a group, at most, that are looked at
_SLACK = 2 * RADII_ALLOWED  # wider than the bound, so that the mask that was drawn always fits


@dataclass(frozen=True)
class KeyGroups:
    """Splits the keys of each head into groups, each of which reaches only its own channels of a result."""

    case: Case
    capabilities: Capabilities

    @property
    def result(self) -> str:
        return "output" if "output" in self.capabilities.outputs else "context"

    @property
    def source(self) -> str:
        """The input that the values come from."""
        return next(name for name in ("values", "keys", "query") if name in self.case.arrays)

    @property
    def size(self) -> int:
        return _KEYS_IN_HALF if self.case.dtype in HALF_DTYPES else _KEYS

    @cached_property
    def count(self) -> int:
        """Each needs two channels, so that a dropped channel can be told from a dropped weight."""
        sizes = self.case.sizes
        widths = [self.case.arrays[self.source].shape[-1]]
        widths += [sizes["D"]] if "Wv" in self.case.arrays else []
        widths += [sizes["E"] // sizes["H"]] if self.result == "output" else []
        return max(1, min(ceil(sizes[SOURCE] / self.size), min(widths) // 2))

    def separated(self) -> Case:
        """The case with the zeros that keep the groups apart. Keys beyond the last group get no value."""
        arrays, sizes, count = self.case.arrays, self.case.sizes, self.count
        of_input = np.arange(arrays[self.source].shape[-1]) % count
        allowed = {self.source: np.arange(sizes[SOURCE])[:, None] // self.size == of_input}
        if "Wv" in arrays:
            head, channel = np.divmod(np.arange(sizes["HD"]), sizes["D"])
            of_output = np.arange(sizes["E"])[:, None] % (sizes["H"] * count)
            allowed |= {"Wv": channel[:, None] % count == of_input, "b_v": 0, "b_o": 0}
            allowed |= {"Wo": of_output == head * count + channel % count}
        return self.case.with_arrays({n: arrays[n] * at + 0.0 for n, at in allowed.items() if n in arrays})

    def values(self) -> Array:
        """[B, H, S, channels]: what a key adds to the result, for each unit of its weight."""
        arrays, sizes = self.case.arrays, self.case.sizes
        if "Wv" not in arrays:
            return np.repeat(arrays["values"], sizes["G"], 1)
        values = (arrays[self.source] @ arrays["Wv"].T).reshape(sizes["B"], -1, sizes["H"], sizes["D"])
        heads: Array = values.swapaxes(1, 2)
        if self.result == "output":
            heads = heads @ arrays["Wo"].reshape(-1, sizes["H"], sizes["D"]).transpose(1, 2, 0)
        return heads

    def each(self, channels: int) -> Iterator[tuple[int, slice, slice]]:
        """The head, the keys and the channels of each group that reaches the result."""
        heads, merged = self.case.sizes["H"], self.result == "output"
        for head, group in product(range(heads), range(self.count)):
            first, step = (head * self.count + group, heads * self.count) if merged else (group, self.count)
            if first < channels:
                yield head, slice(group * self.size, (group + 1) * self.size), slice(first, None, step)


@dataclass(frozen=True)
class _GroupRead:
    """What one group gave each query. The arrays start with the axes B and T."""

    head: int
    keys: slice
    channels: slice
    got: Array  # by channel
    radius: Array  # the same
    weights: Array  # by key, without dropout
    values: Array  # [B, key, channel]

    @cached_property
    def subsets(self) -> Array:
        return np.array([*product((0.0, 1.0), repeat=self.weights.shape[-1])])

    @cached_property
    def reads(self) -> Array:
        """[B, T, subset, channel]: the read if just those keys are kept, and not scaled."""
        reads: Array = self.subsets @ (self.weights[..., None] * self.values[:, None, :, :_CHANNELS])
        return reads


@dataclass(frozen=True)
class DrawnMasks:
    """The masks of one run: 1 where kept, 0 where dropped, and UNKNOWN where either fits the results."""

    weights: Array
    telling: Array  # the weights that reach the result, whatever was drawn
    output: Array | None = None  # None without dropout there
    output_rate: float = 0.0


class MaskReader:
    """Finds masks that explain what a run gave on a separated case. `truth` is that of eval mode."""

    def __init__(self, groups: KeyGroups, truth: Balls, got: Array) -> None:
        self._got, self._weights = got, truth[WEIGHTS].value
        values, radius = groups.values(), truth[groups.result].radius

        def part(array: Array, head: int, channels: slice) -> Array:
            return (array if groups.result == "output" else array[:, head])[..., channels]

        self._groups = [
            _GroupRead(
                head,
                keys,
                channels,
                part(got, head, channels).astype(np.float64),
                part(radius, head, channels),
                self._weights[:, head, :, keys],
                values[:, head, keys, channels],
            )
            for head, keys, channels in groups.each(got.shape[-1])
        ]

    def masks(self, scale: float, zeros_dropped: bool) -> DrawnMasks | None:
        """None if, for some query, no subset of the weights times `scale` gives the result.

        With `zeros_dropped`, a zero in the result may be the work of dropout on it.
        """
        kept, telling = np.full(self._weights.shape, UNKNOWN), np.zeros(self._weights.shape, bool)
        output = np.where(self._got == 0, UNKNOWN, 1.0)
        for group in self._groups:
            got, radius = (array[:, :, None, :_CHANNELS] for array in (group.got, group.radius))
            close = np.abs(got - scale * group.reads) <= _SLACK * scale * radius
            fits = np.asarray((close | (got == 0) if zeros_dropped else close).all(-1))
            if not fits.any(-1).all():
                return None
            ever_kept, ever_dropped = (fits @ chosen > 0 for chosen in (group.subsets, 1 - group.subsets))
            kept[:, group.head, :, group.keys] = np.where(ever_kept & ever_dropped, UNKNOWN, ever_kept)
            telling[:, group.head, :, group.keys] = group.weights > 0
            if zeros_dropped and output.ndim == 3:
                # A zero was dropped only if no mask that fits gives a zero there by itself.
                surely = (got[:, :, 0] == 0) & ~(close & fits[..., None]).any(2)
                output[..., group.channels][..., :_CHANNELS][surely] = 0
        masks = DrawnMasks(kept, telling)
        return replace(masks, output=output) if zeros_dropped else masks

    def zeros(self) -> tuple[int, int]:
        """How many elements of the result are 0, of how many that only dropout on it could make so.

        Those are the ones whose group's first channel is not 0, since that group read something.
        """
        others = [group.got[group.got[..., 0] != 0][:, 1:] for group in self._groups]
        return sum(int((each == 0).sum()) for each in others), sum(each.size for each in others)

    def likeliest_scale(self) -> float:
        """That of the subset which points most nearly as the result does, at the median query."""
        scales = []
        for group in self._groups:
            got = group.got[:, :, None, :_CHANNELS]
            reads = group.reads * (got != 0)
            along, length = (reads * got).sum(-1), (reads**2).sum(-1) + 1e-300
            best = (along**2 / length).argmax(-1)[..., None]
            scales += [np.take_along_axis(along / length, best, -1)[(got != 0).sum(-1) > 1]]
        return float(np.median(found)) if len(found := np.concatenate(scales)) else np.nan

    def read_weights(self) -> tuple[Array, Array] | None:
        """[rows, S] twice: the weights that the values were read with, by least squares, and the right ones.

        None if no weights give the result. It has no rows if the channels are too few to tell.
        """
        found, right = [np.empty((0, self._weights.shape[-1]))], [np.empty((0, self._weights.shape[-1]))]
        for group in (group for group in self._groups if group.weights.shape == self._weights[:, 0].shape):
            present = group.got != 0
            values = group.values[:, None] * present[:, :, None]
            weights = (group.got[:, :, None] @ np.linalg.pinv(values))[:, :, 0]
            error = np.abs((weights[:, :, None] @ values)[:, :, 0] - group.got)
            rows = present.sum(-1) > weights.shape[-1]
            if (error > 1e-3 + 10 * _SLACK * group.radius)[rows].any():
                return None
            found, right = [*found, weights[rows]], [*right, group.weights[rows]]
        return np.concatenate(found), np.concatenate(right)
