"""Finds the axes of rows and of tokens in each tensor, by which sizes follow those of the input."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from harness.scanning.inputs.batch import UNCOMPARED, Batch, BatchSize, Whole
from harness.scanning.inputs.interface import ModelInterface
from harness.scanning.tracing.watching import Site, watch

Shape = Sequence[int]


@dataclass(frozen=True)
class TokenAxes:
    """Where a tensor has its rows and its tokens. One with no axis of tokens counts as one token a row."""

    rank: int
    rows: int
    tokens: int | None = None
    stream: int | None = None
    prefix: int = 0  # tokens that the model puts in front, such as a class token
    whole: Whole = Whole.POOLED  # from which on it is compared, if it has no axis of tokens
    suffix: int = 0  # tokens that the model puts at the end

    def arranged(self, tensor: Tensor, batch: Batch) -> Tensor | None:
        """A view with the axes [rows, tokens, ...]. None if this call laid it out otherwise."""
        if tensor.is_nested or tensor.ndim != self.rank or tensor.shape[self.rows] != len(batch.rows):
            return None
        if self.tokens is None or self.stream is None:
            return tensor.movedim(self.rows, 0)[:, None]
        if tensor.shape[self.tokens] != self.prefix + batch.streams[self.stream].length + self.suffix:
            return None
        return tensor.movedim((self.rows, self.tokens), (0, 1))[:, self.own]

    @property
    def own(self) -> slice:
        """Where the input's tokens lie among those that the model adds."""
        return slice(self.prefix, -self.suffix or None)

    def added(self, tensor: Tensor) -> list[Tensor]:
        """Views of the tokens that the model adds, as [rows, tokens, ...]."""
        if self.tokens is None or not (self.prefix or self.suffix):
            return []
        tokens = tensor.movedim((self.rows, self.tokens), (0, 1))
        return [tokens[:, : self.prefix], tokens[:, tokens.shape[1] - self.suffix :]]

    def labels(self, batch: Batch) -> Tensor:
        if self.stream is None:
            labels = torch.full((len(batch.rows), 1), 0 if batch.whole >= self.whole else UNCOMPARED)
        else:
            labels = batch.streams[self.stream].labels
        return labels.masked_fill(batch.rows[:, None] == UNCOMPARED, UNCOMPARED)


def find_axes(
    interface: ModelInterface, size: BatchSize, paths: Sequence[str]
) -> dict[Site, TokenAxes | None]:
    """In the order of execution. A tensor that cannot be compared, such as a matrix of scores, has None."""

    def shapes_at(size: BatchSize) -> dict[Site, Shape]:
        found: dict[Site, Shape] = {}

        def note(site: Site, tensor: Tensor, _: Batch) -> None:
            found[site] = () if tensor.is_nested else tensor.shape

        watch(interface, interface.draw(size), paths, note)
        return found

    def tried(size: BatchSize) -> dict[Site, Shape]:
        with suppress(Exception):  # the model takes only one size
            return shapes_at(size)
        return {}

    cuts = [stream + 1 for stream in range(len(size.lengths))]
    shorter = tuple(length - cut for length, cut in zip(size.lengths, cuts, strict=True))
    by_rows = tried(size._replace(rows=size.rows - 1)) if size.rows > 1 else {}
    by_length = tried(size._replace(lengths=shorter)) if min(shorter, default=0) > 0 else {}
    axes = {}
    for site, shape in shapes_at(size).items():
        found = _axes(shape, by_rows.get(site), by_length.get(site), size, cuts)
        is_mask = found and site.argument is not None and found.tokens == len(shape) - 1
        axes[site] = None if is_mask else found
    return _with_suffixes(interface, size, axes)


def _with_suffixes(
    interface: ModelInterface, size: BatchSize, axes: dict[Site, TokenAxes | None]
) -> dict[Site, TokenAxes | None]:
    """Added tokens are taken to stand in front, unless a change to the last token shows earlier than that."""
    site, first = next(((s, each) for s, each in axes.items() if each and each.prefix), (None, None))
    if site is None or first is None or first.stream is None or first.tokens is None:
        return axes
    batch, seen = interface.draw(size), []
    tokens = batch.streams[first.stream]
    last = (torch.arange(tokens.length) == tokens.length - 1).expand_as(tokens.real)
    other = batch.having(first.stream, tokens.changed(last, interface.unlike(batch).streams[first.stream]))
    for each in (batch, other):
        watch(interface, each, [site.module], lambda at, x, _: seen.append(x.clone()) if at == site else None)
    if len(seen) != 2 or seen[0].shape != seen[1].shape:
        return axes
    moved = (seen[0] != seen[1]).movedim(first.tokens, 0).flatten(1).any(1).tolist()
    if sum(moved) != 1 or (suffix := moved[::-1].index(True)) > first.prefix:
        return axes
    return axes | {
        at: replace(each, prefix=each.prefix - suffix, suffix=suffix)
        for at, each in axes.items()
        if each and (each.stream, each.prefix) == (first.stream, first.prefix)
    }


def _axes(
    shape: Shape, by_rows: Shape | None, by_length: Shape | None, size: BatchSize, cuts: list[int]
) -> TokenAxes | None:
    rank = len(shape)
    if any(other is not None and len(other) != rank for other in (by_rows, by_length)):
        return None
    rows = _changed(shape, by_rows) if by_rows else [n for n in range(rank) if shape[n] == size.rows][:1]
    if len(rows) != 1 or shape[rows[0]] != size.rows:
        return None
    if by_length is None:
        tokens = [n for n in range(rank - 1) if n != rows[0] and size.lengths.count(shape[n]) == 1]
        if not tokens:
            return TokenAxes(rank, rows[0], whole=Whole.ALL)
        return TokenAxes(rank, rows[0], tokens[0], size.lengths.index(shape[tokens[0]]))
    tokens = _changed(shape, by_length)
    if not tokens:
        # A length that is padded up to a block, or pooled, may stay the same too.
        is_long = any(shape[n] >= min(size.lengths) // 2 for n in range(rank - 1) if n != rows[0])
        return TokenAxes(rank, rows[0], whole=Whole.ALL if is_long else Whole.POOLED)
    if len(tokens) > 1 or tokens == rows:
        return None
    if (cut := shape[tokens[0]] - by_length[tokens[0]]) in cuts:
        prefix = shape[tokens[0]] - size.lengths[cuts.index(cut)]
        if prefix >= 0 and prefix != size.lengths[0]:
            return TokenAxes(rank, rows[0], tokens[0], cuts.index(cut), prefix)
    return TokenAxes(rank, rows[0], whole=Whole.ALL)


def _changed(shape: Shape, other: Shape) -> list[int]:
    return [axis for axis, (ours, theirs) in enumerate(zip(shape, other, strict=True)) if ours != theirs]
