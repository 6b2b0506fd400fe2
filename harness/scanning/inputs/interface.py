"""How a model takes a batch: which argument is what, and the calls that follow from that."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.scanning.hugging_face.models import backend_set
from harness.scanning.inputs.batch import Batch, BatchSize, Place, Tokens
from harness.scanning.inputs.example import ExampleCall
from harness.scanning.inputs.masks import MaskArgument
from harness.scanning.state import reseed, restoring


class NoCacheError(Exception):
    """The model was asked for a cache, and gave none."""


@dataclass(frozen=True)
class Column:
    """A tensor argument that has a value for each row, or for each token."""

    places: tuple[Place, ...]  # several, if the example passes one tensor several times
    stream: int
    example: Tensor  # [rows, tokens, ...]
    time_major: bool = False
    tokenless: bool = False
    drawn: bool = True  # or else the example's values are repeated
    vocabulary: Sequence[int] = ()

    def draw(self, rows: int, length: int, generator: np.random.RandomState) -> Tensor:
        example = self.example
        shape = (rows, length, *example.shape[2:])
        if self.drawn and self.vocabulary:
            # No token twice in a row of the batch: equal scores make a top-k choose by the length.
            orders = [generator.permutation(len(self.vocabulary)) for _ in range(rows)]
            chosen = np.stack([np.resize(order, shape[1:]) for order in orders])
            return torch.as_tensor(np.asarray(self.vocabulary)[chosen]).to(example.dtype)
        if self.drawn and example.is_floating_point():
            spread, mean = float(example.float().std().nan_to_num()), float(example.float().mean())
            noise = torch.as_tensor(generator.standard_normal(shape))
            return (noise * spread + mean if spread else noise).to(example.dtype)
        return example.cpu()[torch.arange(rows) % len(example)][:, torch.arange(length) % example.shape[1]]

    def passed(self, values: Tensor) -> Tensor:
        laid_out = values[:, 0] if self.tokenless else values.transpose(0, 1) if self.time_major else values
        return laid_out.contiguous().to(self.example.device)


@dataclass(frozen=True)
class ModelInterface:
    """What is known of a model's arguments. The streams of tokens come first, and then one of all else."""

    example: ExampleCall
    columns: tuple[Column, ...]
    sequences: int  # how many streams have tokens
    masks: tuple[MaskArgument, ...] = ()
    pad_id: int | None = None  # if the model finds its padding by this token
    by_pad_id: tuple[int, ...] = ()  # the streams in which it does
    positions: Place | None = None
    flat_positions: bool = False  # one row for all
    slots: bool = False  # whether the positions say where in the layers' own caches a token goes
    offset: Place | None = None  # an integer: how many tokens the cache holds
    cache: Place | None = None
    use_cache: Place | None = None
    has_config: bool = False
    fixed: Mapping[Place, Any] = field(default_factory=dict)

    @property
    def padded_streams(self) -> list[int]:
        return sorted({each.stream for each in self.masks if each.pads} | set(self.by_pad_id))

    @property
    def example_size(self) -> BatchSize:
        lengths = {each.stream: each.example.shape[1] for each in self.columns}
        return BatchSize(len(self.columns[0].example), tuple(lengths[n] for n in range(self.sequences)))

    def draw(self, size: BatchSize, seed: int = 0) -> Batch:
        rows, lengths = size
        generator, streams = np.random.RandomState(seed), []  # whose stream of numbers never changes
        for stream in range(max(each.stream for each in self.columns) + 1):
            length = lengths[stream] if stream < self.sequences else 1
            values = {
                c.places[0]: c.draw(rows, length, generator) for c in self.columns if c.stream == stream
            }
            real = torch.ones(rows, length, dtype=torch.bool)
            streams.append(Tokens(values, real, torch.arange(length).expand(rows, length)))
        return Batch(tuple(streams), torch.arange(rows))

    def unlike(self, batch: Batch) -> Batch:
        """A batch of the same sizes that differs from this one at every token."""
        other = self.draw(BatchSize(len(batch.rows), tuple(each.length for each in batch.streams)), seed=1)
        for column in (each for each in self.columns if each.drawn and len(each.vocabulary) > 1):
            own, values = (each.streams[column.stream].values[column.places[0]] for each in (batch, other))
            first, second = column.vocabulary[:2]
            values.copy_(torch.where(values == own, torch.where(own == first, second, first), values))
        return other

    def arguments(self, batch: Batch, start: int = 0, end: int | None = None) -> dict[Place, Any]:
        """For the call that feeds the tokens from `start` to `end` of the cached stream."""
        values: dict[Place, Any] = {}
        real = [
            each.real[:, :end] if n == batch.cached else each.real for n, each in enumerate(batch.streams)
        ]
        fed = [each[:, start:end] if n == batch.cached else each for n, each in enumerate(batch.streams)]
        device = self.columns[0].example.device
        for column in self.columns:
            own = fed[column.stream].values[column.places[0]]
            if self.pad_id is not None and column.vocabulary and column.stream in self.by_pad_id:
                own = own.masked_fill(~fed[column.stream].real, self.pad_id)
            values |= dict.fromkeys(column.places, column.passed(own))
        for mask in self.masks:
            if not mask.optional or batch.masked or not real[mask.stream].all():
                built = mask.build(real[mask.stream], fed[mask.queries].length)
                values[mask.place] = built if mask.is_lengths else built.to(device)
        # A caller of a plain model may have to say where a chunk starts. Hugging Face's ask their cache.
        expected = self.positions in self.example.tensors or (batch.cuts and not self.has_config)
        if self.positions and (batch.positions or expected):
            counts = real[batch.cached] | (self.slots or self.flat_positions)
            counted = (counts.cumsum(1) - 1).clamp_min(0)[:, start:].to(device)
            values[self.positions] = counted[0] if self.flat_positions else counted
        if self.offset and batch.cuts:
            values[self.offset] = start
        if self.use_cache:
            values[self.use_cache] = bool(batch.cuts)
        return values

    def call(self, batch: Batch) -> ExampleCall:
        return self.example.having({**self.fixed, **self.arguments(batch), **self._empty_cache()})

    def feed(self, batch: Batch, before: Callable[[Batch], None] = lambda _: None) -> Iterator[Any]:
        """Yields what each call returns. `before` is first told which tokens that call gets."""
        model = self.example.model
        with ExitStack() as stack:
            if batch.backend:
                stack.enter_context(backend_set(model, batch.backend))
            if batch.scrambled:
                for table in token_tables(model):
                    stack.enter_context(table.register_forward_hook(self._scramble))
            if batch.cuts or not self.has_config:  # its modules may keep a cache of their own
                stack.enter_context(restoring(model))
            reseed(batch.seed)
            if not batch.cuts:
                before(batch)
                yield self.call(batch).run()
                return
            cache, tokens = self._empty_cache(), batch.streams[batch.cached]
            for start, end in pairwise((0, *batch.cuts, tokens.length)):
                before(batch.having(batch.cached, tokens[:, start:end], start=start))
                call = self.example.having({**self.fixed, **self.arguments(batch, start, end), **cache})
                yield (result := model(*call.args, **call.kwargs))
                if self.cache:
                    cache = {self.cache: self._next_cache(result, cache.get(self.cache))}

    def _empty_cache(self) -> dict[Place, Any]:
        given = self.example.given.get(self.cache[0]) if self.cache else None
        return {self.cache: copy.deepcopy(given)} if self.cache and given is not None else {}

    def _next_cache(self, result: Any, passed: Any) -> Any:
        assert self.cache
        if isinstance(result, list | tuple):
            returned = [each for each in result[1:] if not isinstance(each, Tensor) or each.ndim][-1:]
        else:
            named = result if isinstance(result, Mapping) else getattr(result, "__dict__", {})
            wanted = (self.example.name(self.cache), "past_key_values", "cache")
            returned = [named[name] for name in wanted if name in named]
        cache = next((each for each in (*returned, passed) if each is not None), None)
        if cache is None:
            raise NoCacheError
        return cache

    def _scramble(self, _: nn.Module, args: Any, output: Tensor) -> Tensor:
        noise = torch.linspace(-3, 3, output.shape[-1]).mul(7).sin().to(output)
        return output + (args[0] == self.pad_id)[..., None] * noise * output.std() if args else output

    def described(self) -> str:
        """What each argument was taken for."""
        name, parts = self.example.name, []
        for column in (each for each in self.columns if each.drawn and not each.tokenless):
            parts.append(
                f"`{name(column.places[0])}` as [{'tokens, rows' if column.time_major else 'rows, tokens'}]"
            )
        parts += [f"`{name(each.place)}` as {each.meaning()}" for each in self.masks]
        parts += [f"token {self.pad_id} as padding"] if self.by_pad_id else []
        parts += [f"`{name(self.cache)}` as a cache"] if self.cache else []
        return ", ".join(parts)

    def with_masks(self, *masks: MaskArgument) -> "ModelInterface":
        return replace(self, masks=masks)


def token_tables(model: nn.Module) -> list[nn.Embedding]:
    """The embeddings that look up tokens, going by their names, or else the largest."""
    tables = {name: each for name, each in model.named_modules() if isinstance(each, nn.Embedding)}
    others = ("pos", "wpe", "type", "segment", "relative", "bias")
    named = [each for name, each in tables.items() if not any(w in name.rpartition(".")[2] for w in others)]
    return named or sorted(tables.values(), key=lambda each: each.num_embeddings)[-1:]
