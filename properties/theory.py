"""All that the shared laws need to know about one family."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from harness.properties.capabilities import Capabilities
from harness.spec.ball import Ball
from harness.spec.case import CallStyle, Case, Observation
from harness.spec.precision import Array, Precision
from harness.spec.signature import QUERIES, SOURCE, WEIGHTS, Signature

Random = np.random.RandomState  # the one generator whose stream numpy promises not to change
Regime = Callable[[dict[str, Array], Random], None]  # edits unit-scale arrays in place


class Subject(Protocol):
    def run(self, case: Case, mode: CallStyle) -> Observation: ...


@dataclass(frozen=True)
class Theory:
    """A family with structure beyond its masks (causality, positions) overrides the methods."""

    signature: Signature
    oracle: Callable[[Case, Precision], dict[str, Ball]]  # the outputs, `scores`, and any gradients
    regimes: Mapping[str, Regime]  # has "unit", "tiny", "sharp" and "offset" at least
    ordinary: tuple[str, ...]  # the regimes in which no right implementation has an excuse

    def readable(self, case: Case) -> Array:
        """Where a query may read, in the shape of the weights."""
        return self.signature.readable(case)

    def has_empty_row(self, case: Case) -> bool:
        return WEIGHTS in self.signature.outputs and not self.readable(case).any(-1).all()

    def reads_itself(self, case: Case) -> bool:
        """Whether the queries are also the source, so that a padded position is a padded query too."""
        return False

    def bypasses_the_read(self, name: str, capabilities: Capabilities) -> bool:
        """Whether an input reaches an output even when nothing is read."""
        return False

    def source_axes(self, case: Case) -> tuple[str, ...]:
        return (SOURCE, QUERIES) if self.reads_itself(case) else (SOURCE,)

    def fit(
        self, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
    ) -> dict[str, int]:
        """Drawn sizes, changed as little as possible to suit the options."""
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Add the constants that are not masks."""
        return case

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        """Whether a case that was cut down still means something."""
        return True

    def on_reference(self, reference: Subject) -> Subject:
        """The family's reference, made able to run any case."""
        return reference

    def resized(self, case: Case, capabilities: Capabilities, axis: str, at: list[int]) -> Case | None:
        """Index `axis` and those tied to it. None if the subject does not allow the sizes that result."""
        for tied in capabilities.tied_to(axis):
            case = self.signature.take(case, tied, at)
        for other, size in capabilities.resolve(self.signature, case.sizes).items():
            if other in self.signature.roles and size != case.sizes[other]:
                if size > case.sizes[other] or other in capabilities.tied_to(axis):
                    return None
                case = self.signature.take(case, other, range(size))
        return case if self.admits(case, capabilities) else None
