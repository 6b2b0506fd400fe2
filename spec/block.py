"""One feature of attention, such as a mask or a score function, with all that the harness knows of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from harness.spec import Array, Axes, Capabilities, Case, Precision, Results, Scalar, Signature
from harness.spec.ball import Ball
from harness.spec.mod import Mod

Random = np.random.RandomState  # the one generator whose stream numpy promises not to change
Sizes = dict[str, int]
Options = Mapping[str, Scalar]

# The steps of attention, in order. MODIFY and VISIBLE are FlexAttention's score_mod and mask_mod.
Slot = IntEnum("Slot", "PROJECT TRANSFORM SCORE MODIFY VISIBLE NORMALISE READ MERGE")


@dataclass(frozen=True)
class Probe:
    """A small case that turns one feature on, so that diagnosis can see that feature's faults alone."""

    stage: str  # the probes of one stage are matched together
    masks: tuple[str, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    options: Mapping[str, Callable[[Scalar], bool]] = field(default_factory=dict)  # else the first value
    arrays: tuple[str, ...] = ()  # that the code must take, and that a block draws
    same_rows: bool = False  # for noise, which shows as equal rows that give unequal results
    zeros: tuple[str, ...] = ()  # arrays that are set to 0
    separates: bool = False  # it hides some of the stage's faults, and serves only to tell two of them apart

    def is_like(self, signature: Signature, case: Case) -> bool:
        """Whether the case has the masks and the options that this probe turns on."""
        masks = (case.arrays.get(name) for name in (*self.masks, *self.arrays))
        options = {name: usable for name, usable in self.options.items() if name in signature.options}
        return all(mask is not None and (mask.dtype != bool or not mask.all()) for mask in masks) and all(
            name in case.options and usable(case.options[name]) for name, usable in options.items()
        )


@dataclass(frozen=True)
class Omission:
    """Options that a binding may have left out, though its code has the variant."""

    options: Callable[[Any], Options]  # for each of the values
    values: Sequence[Any]  # the likeliest first
    is_real: bool = False  # so that the value may lie between these


class OraclePass:
    """The arrays of one forward and backward pass, by name. Each block reads some and adds others."""

    def __init__(
        self, signature: Signature, case: Case, precision: Precision, readable: Array, kind: type[Ball] = Ball
    ) -> None:
        """`kind` is the arithmetic."""
        self._kind = kind
        self.signature, self.case, self.precision, self.readable = signature, case, precision, readable
        self.values = {name: kind.exact(array, precision) for name, array in case.arrays.items()}
        self.gradients = {name: kind.exact(array, precision) for name, array in case.upstream.items()}

    def zeros(self, name: str) -> Ball:
        shape = self.values[name].value.shape if name in self.values else None
        return self._kind.exact(
            np.zeros(shape or self.signature.shape(name, self.case.sizes)), self.precision
        )

    def value(self, name: str) -> Ball:
        """Zeros, for an array that the case lacks."""
        return self.values.get(name) or self.zeros(name)

    def gradient(self, name: str) -> Ball:
        """Zeros, for an array that no gradient has reached."""
        return self.gradients.get(name) or self.zeros(name)

    def add_gradient(self, name: str, gradient: Ball) -> None:
        self.gradients[name] = self.gradients[name] + gradient if name in self.gradients else gradient


class Block:
    """A feature's options and arrays, its formula and backward pass, and what it means for the checks."""

    name: str  # of its folder of mutants; by default that of its file
    slot: Slot
    last_in_slot = False

    # Its part of the family's Signature, which explains each.
    options: Mapping[str, tuple[Scalar, ...]] = {}
    inputs: Mapping[str, Axes] = {}
    parameters: Mapping[str, Axes] = {}
    constants: Mapping[str, Axes] = {}
    outputs: Mapping[str, Axes] = {}
    steps: Mapping[str, Axes] = {}
    optional: Mapping[str, str | None] = {}
    stands_for: Mapping[str, tuple[str, ...]] = {}
    needed_if: Mapping[str, str] = {}
    comes_with: Mapping[str, str] = {}
    variants: Mapping[str, tuple[str, ...]] = {}
    variant_values: Mapping[str, Mapping[str, tuple[Scalar, ...]]] = {}
    mods: Mapping[str, Mod] = {}
    without_gradient: tuple[str, ...] = ()
    variables: tuple[str, ...] = ()
    drawn: tuple[str, ...] = ()

    # The values of its options at real sizes, where the binding names none.
    large_options: Mapping[str, tuple[Scalar, ...]] = {}
    # Options that hide its faults. Code that has the block is given them in fewer cases.
    hidden_by: tuple[str, ...] = ()

    breaks: tuple[str, ...] = ()  # the ids of the checks that right code fails while the block is on
    switch = ""  # the option or the array that turns it on. Without one it is always on
    bypasses: Mapping[str, str] = {}  # inputs that reach an output even when nothing is read
    probes: tuple[Probe, ...] = ()
    smooth = True  # False if it bends so sharply that a small change of an input looks like rounding noise

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__module__.rpartition(".")[2])

    def run(self, p: OraclePass) -> Iterator[None]:
        """Computes its values, yields, and then computes the gradients of what it read."""
        yield

    def switches(self) -> Mapping[str, Callable[[Scalar], bool]]:
        """What turns it on. For an option, with the values that do."""
        return {self.switch: lambda value: bool(value) and value != "none"} if self.switch else {}

    def is_on(self, signature: Signature, case: Case) -> bool:
        """Whether its faults can show on this case."""
        return not self.probes or any(probe.is_like(signature, case) for probe in self.probes)

    def visible(self, signature: Signature, case: Case) -> Array | None:
        """Where it lets a query read, in a shape that broadcasts to the scores. None hides nothing."""
        return None

    def omissions(self, case: Case) -> Iterable[Omission]:
        """What to try when code fails on this case, and its binding does not turn the block on."""
        return ()

    def shows_work(self, case: Case, results: Results) -> bool | None:
        """Whether wrong results still earn credit, where a constant or an echo can be right. Else None."""
        return None

    def constrain(self, options: Options, capabilities: Capabilities) -> Capabilities:
        """With any further ties between sizes that these options need."""
        return capabilities

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """Drawn sizes, changed as little as possible to suit the options."""
        return sizes

    def fit_large(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """The same at real sizes, without any limit that serves only to keep a case small."""
        return self.fit(sizes, options, capabilities)

    def edges(self, case: Case) -> Iterable[int]:
        """A few queries at which its faults would start, for a large case to sample."""
        return ()

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """A drawn case, with the block's own constants added and its values made to suit."""
        return case

    def levelled(self, case: Case) -> Case | None:
        """The case in which zero queries give a row's keys equal weights that sum to 1. None if it cannot."""
        return case

    def placed(self, case: Case) -> Case:
        """A case with a new padding mask, with the padding moved to where the block needs it."""
        return case

    def real_queries(self, case: Case) -> Array | None:
        """[B, T], False at a query that the code is not asked about. Of a large case, the sampled ones."""
        return None

    def alike(self, case: Case, other: Case) -> bool:
        """False if the length or the positions change its constants, so that a law cannot compare the two."""
        return True

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        """Whether a case that was cut down still means something."""
        return True
