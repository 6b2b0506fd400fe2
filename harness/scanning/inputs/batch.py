"""An input of our own making, apart from how any model takes it."""

from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Any, Literal, NamedTuple, Self

import torch
from torch import Tensor

Place = tuple[Any, ...]  # of a value in a call: an argument's position or name, then keys into it
Side = Literal["right", "left"]
UNCOMPARED = -1


class BatchSize(NamedTuple):
    """How many rows, and how many tokens in each sequence."""

    rows: int
    lengths: tuple[int, ...]


class Whole(IntEnum):
    """Which tensors that have no axis of tokens must equal the reference's, row by row."""

    NONE = 0
    POOLED = 1  # those whose size does not follow the length
    ALL = 2


@dataclass(frozen=True, eq=False)
class Tokens:
    """One sequence of a batch. Every tensor starts with the axes [rows, tokens]."""

    values: dict[Place, Tensor]
    real: Tensor
    labels: Tensor  # for each token, the reference's token whose results it must repeat

    def __getitem__(self, index: Any) -> "Tokens":
        values = {place: each[index] for place, each in self.values.items()}
        return Tokens(values, self.real[index], self.labels[index])

    @property
    def length(self) -> int:
        return self.real.shape[1]

    def comparing(self, where: Tensor) -> Self:
        return replace(self, labels=self.labels.masked_fill(~where, UNCOMPARED))

    def changed(self, where: Tensor, other: "Tokens") -> Self:
        """With another's values at these tokens, which are then not compared."""
        values = {
            place: torch.where(where.view(*where.shape, *[1] * (own.ndim - 2)), other.values[place], own)
            for place, own in self.values.items()
        }
        return replace(self, values=values).comparing(~where)

    def padded(self, real: Tensor) -> Self:
        return replace(self, real=real).comparing(real)


@dataclass(frozen=True, eq=False)
class Batch:
    """The sequences of one call, and how to make it. An image is a sequence of one token."""

    streams: tuple[Tokens, ...]
    rows: Tensor  # for each row, the reference's row
    whole: Whole = Whole.ALL
    positions: bool = False  # whether to pass positions that count the real tokens
    masked: bool = False  # whether to pass optional masks though nothing is padded
    scrambled: bool = False  # whether the padding token gets another embedding
    seed: int = 0  # of the model's own random numbers
    backend: str = ""
    cuts: tuple[int, ...] = ()  # where the stream `cached` is cut into calls that share a cache
    cached: int = 0
    start: int = 0  # how many of that stream's tokens earlier calls have had

    @property
    def is_padded(self) -> bool:
        return not all(each.real.all() for each in self.streams)

    def having(self, stream: int, tokens: Tokens, **changes: Any) -> Self:
        return replace(self, streams=(*self.streams[:stream], tokens, *self.streams[stream + 1 :]), **changes)

    def row(self, number: int) -> Self:
        one = slice(number, number + 1)
        return replace(self, streams=tuple(each[one] for each in self.streams), rows=self.rows[one])

    def comparing_only(self, stream: int, tokens: Tokens) -> Self:
        streams = tuple(each.comparing(torch.zeros_like(each.real)) for each in self.streams)
        return replace(self, streams=streams).having(stream, tokens, whole=Whole.NONE)
