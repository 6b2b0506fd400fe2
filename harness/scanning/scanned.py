"""A model with all that has been learned of it, as the laws get it."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field

from torch import nn

from harness.scanning.hugging_face.models import layer_kind
from harness.scanning.inputs.batch import Batch, BatchSize, Side
from harness.scanning.inputs.interface import ModelInterface
from harness.scanning.recording import Recording, record
from harness.scanning.state import reseed
from harness.scanning.tracing.tracer import ModuleTracer


@dataclass
class ScannedModel:
    """A model, how it is called, and its conventions."""

    tracer: ModuleTracer
    size: BatchSize  # of the laws' inputs
    layers: list[str]  # every attention layer, those inside others too
    cross: set[str]  # layers whose keys come from another input than their queries
    causal: set[int] = field(default_factory=set)  # streams
    random: set[str] = field(default_factory=set)  # modules that draw random numbers, and so break any law
    formulas: dict[str, str] = field(default_factory=dict)  # of each layer that could be read, in a line
    not_tested: list[str] = field(default_factory=list)

    @property
    def interface(self) -> ModelInterface:
        return self.tracer.interface

    @property
    def model(self) -> nn.Module:
        return self.interface.example.model

    def sides(self, stream: int) -> tuple[Side, ...]:
        """Where its padding can be. The last is the side on which a causal model could read it."""
        by_length = any(each.is_lengths and each.stream == stream for each in self.interface.masks)
        return ("right",) if by_length else ("right", "left")

    def siblings(self, path: str) -> list[str]:
        """The other modules in the same place of other blocks, and of the same kind by the config."""
        among = self.tracer.layers if path in self.tracer.layers else self.tracer.paths
        return [each for each in among if each != path and self._place(each) == self._place(path)]

    def keepers(self, path: str, broken: Collection[str]) -> list[str]:
        """The siblings that were seen to keep a law."""
        seen = [each for each in self.siblings(path) if self.tracer.sees(each)]
        return [each for each in seen if each not in broken and each not in self.random]

    def is_odd(self, path: str, broken: Collection[str]) -> bool:
        """Whether at least as many of its kind keep the law as break it."""
        return len(self.keepers(path, broken)) > sum(each in broken for each in self.siblings(path))

    def _place(self, path: str) -> tuple[object, ...]:
        place = re.sub(r"\d+", "*", path)
        if path not in self.tracer.layers:
            return place, type(self.model.get_submodule(path))
        block, star, inside = place.rpartition("*.")  # a wrapper around one layer does not set it apart
        kind = layer_kind(self.model, self.model.get_submodule(path))
        return block, inside.partition(".")[0] if star else inside, path in self.cross, kind


def recorded(interface: ModelInterface, batch: Batch) -> Recording:
    call = interface.call(batch)
    reseed(batch.seed)
    return record(call.model, *call.args, **call.kwargs)
