"""What a subject can be asked: the arrays it takes, the outputs it gives, the sizes and options it allows."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Self

from harness.base.expressions import evaluate, listed_in, names_in
from harness.spec.case import Case, Gradient, Key, Scalar
from harness.spec.precision import HALF_DTYPES, JUDGED_AS, TF32, Precision
from harness.spec.signature import Signature

Names = tuple[str, ...]


class Feature(Enum):
    """Something that a check may need of a subject. Its value says why the check is skipped without it."""

    ORACLE = "the binding has no [parameters] map, so the oracle cannot be run"
    REFERENCE = "the run has no reference of the user's own"
    MASK = "the code takes no padding mask"
    HOLES = "the code takes lengths, and so only padding on the right"
    PADDING_APART = "the code takes its padding only as a part of a mask for each query"
    ADDITIVE_MASK = "the code takes no mask that is always additive"
    MASK_OR_CAUSAL = "the code may be given a mask and causality together"
    LIST_MASKS = "the code need not take a mask as a list"
    CONSTANTS_BY_ROW = "the code takes the same positions for every row"
    WEIGHTS = "the code does not return its weights"
    CONTEXT = "the code does not return its context"
    GRADIENTS = "the binding gives the code no backward pass: see its keys `backward` and `gradients`"
    AUTOGRAD = "this needs an autograd engine"
    TRAINING = "training mode is run only if the binding has `train = true`"
    OWN_SEED = "the code cannot have been given a fixed seed"
    FLOAT64 = "the code is not run in float64"
    HALF = "the code is not run in half precision"
    RESET = "the binding names no method under `before` that empties the cache"
    CONTRACT = "the code does not follow an assignment's contract"
    USES_RNG = "the code may seed itself as it likes"


@dataclass(frozen=True)
class Demands:
    """What a binding asks of the code beyond the formula, and what it lets off."""

    constant: frozenset[str] = frozenset()  # outputs that carry no gradient
    uncounted: frozenset[str] = frozenset()  # inputs and parameters whose gradients are not judged
    optional: Mapping[str, Names] = field(default_factory=dict)  # arguments, with what each passes
    methods: Mapping[str, Names] = field(default_factory=dict)  # further methods, with what each takes
    refusals: tuple[tuple[str, Names], ...] = ()  # inputs, described, with the exceptions that will do
    padded_queries: bool = True  # whether the results at them are judged
    window_alone: bool = False  # whether code that can be causal is also given a window without causality


@dataclass(frozen=True)
class Capabilities:
    """The part of a family's signature that one subject supports, as its binding describes it."""

    signature: Signature
    framework: str
    features: frozenset[Feature]
    arrays: frozenset[str]  # the inputs, parameters and constants that it takes
    outputs: tuple[str, ...]
    fixed: Mapping[str, int | str]  # sizes
    options: Mapping[str, tuple[Scalar, ...]]
    dtypes: tuple[str, ...]  # most checks run in the first
    pair_axes: frozenset[str]  # along which the pair mask and the bias may vary
    labels: Mapping[str, str]  # the code's own names for the parameters
    demands: Demands = Demands()
    open_options: frozenset[str] = frozenset()  # the code is passed them, and the binding names no values
    passed_options: frozenset[str] = frozenset()  # in `call` or `init`
    default_options: frozenset[str] = frozenset()  # the binding names no values, passed or not
    same_in_each_row: frozenset[str] = frozenset()  # the constants that it takes without a batch axis
    tf32: bool = False  # its float32 products were seen to round so

    def __contains__(self, feature: Feature) -> bool:
        return feature in self.features

    @property
    def has_truth(self) -> bool:
        """Whether results can be compared with the formula, or with the user's reference."""
        return Feature.ORACLE in self or Feature.REFERENCE in self

    @property
    def differentiable(self) -> list[str]:
        """The inputs and parameters whose gradients are judged."""
        counted = self.arrays - self.demands.uncounted
        return [name for name in (*self.signature.inputs, *self.signature.parameters) if name in counted]

    @property
    def fed(self) -> list[str]:
        """The outputs that a gradient is fed into."""
        return [name for name in self.outputs if name not in self.demands.constant]

    def precision(self, dtype: str) -> Precision:
        """At which its results in that dtype are judged."""
        return TF32 if self.tf32 and dtype not in HALF_DTYPES else JUDGED_AS[dtype]

    def gradient_keys(self, case: Case) -> list[Gradient]:
        return list(map(Gradient, self.differentiable)) if case.upstream else []

    def result_keys(self, case: Case) -> list[Key]:
        return [*self.outputs, *self.gradient_keys(case)]

    def resolve(self, sizes: Mapping[str, int]) -> dict[str, int]:
        """`sizes` with the fixed and tied ones put right."""
        resolved = self.signature.with_products(sizes)
        for _ in self.fixed:
            before = resolved
            for axis, value in self.fixed.items():
                if (size := max(1, int(evaluate(value, resolved)))) != resolved.get(axis):
                    resolved = self.signature.with_products(resolved | {axis: size})
            if resolved is before:
                break
        return resolved

    def choices(self, axis: str) -> tuple[int, ...]:
        """The values of a size that the binding gives as a list; else none."""
        return listed_in(str(self.fixed.get(axis)))

    def is_free(self, axis: str) -> bool:
        """Whether a size is drawn, though perhaps within a limit such as `S = "min(S, 16)"`."""
        return axis not in self.fixed or axis in (names_in(str(self.fixed[axis])) or ())

    def in_dtypes(self, dtypes: Sequence[str]) -> Self:
        needs = {Feature.FLOAT64: {"float64"}, Feature.HALF: set(HALF_DTYPES)}
        met = {feature for feature, any_of in needs.items() if any_of.intersection(dtypes)}
        return replace(self, dtypes=tuple(dtypes), features=self.features.difference(needs) | met)

    def with_any_length(self) -> Self:
        """The family's default for `max_positions` no longer holds. A value in the binding still does."""
        return replace(self, open_options=self.open_options | ({"max_positions"} & self.default_options))

    def up_to(self, length: int | None) -> Self:
        """With no longer sequences, unless the binding fixes their length."""
        axes = [a for a, role in self.signature.roles.items() if role in ("queries", "source") and length]
        limits = {
            a: f"min({self.fixed.get(a, a)}, {length})"
            for a in axes
            if self.is_free(a) and not self.choices(a)
        }
        return replace(self, fixed={**self.fixed, **limits})

    def with_only(self, variants: Iterable[str]) -> Self:
        """As if the binding declared these variants, and no others."""
        table, variants = self.signature.variants, list(variants)
        off = {name for names in table.values() for name in names}.difference(*(table[v] for v in variants))
        options = {name: values for name, values in self.options.items() if name not in off}
        narrowed = [self.signature.variant_values.get(variant, {}) for variant in variants]
        for name in options.keys() & self.open_options:
            wanted = (value for each in narrowed for value in each.get(name, ()))
            possible = (value for value in wanted if not isinstance(value, str) or value in options[name])
            options[name] = tuple(possible) or options[name]
        outputs = tuple(name for name in self.outputs if name not in off)
        return replace(self, arrays=self.arrays - off, outputs=outputs, options=options)

    def with_window_alone(self) -> Self:
        return replace(self, demands=replace(self.demands, window_alone=True))

    def tied_to(self, axis: str) -> list[str]:
        """The axes that must have the same size as `axis`, itself included."""
        pairs = [(name, str(value)) for name, value in self.fixed.items() if str(value).isidentifier()]
        group = [axis]
        for member in group:
            linked = [name for pair in pairs if member in pair for name in pair]
            group += [name for name in dict.fromkeys(linked) if name not in group]
        return group
