"""The steps of a diagnosis: each looks at one part of the computation, on inputs chosen to show it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from harness.calling.subject import ONE_CALL, Request
from harness.properties.inputs.cases import CaseBuilder
from harness.spec import Array, Capabilities, Case, Feature, Gradient, Results
from harness.spec.block import Probe, Random
from harness.spec.blocks.masks import pair_shape
from harness.spec.signature import BATCH, BIAS, MASK, QUERIES, SOURCE

# Lengths and widths are equal where they can be, so that code which mixes them up still runs.
_SIZES = {"B": 3, "H": 2, "Hkv": 2, "G": 2, "T": 8, "S": 8}
_WIDTH = 3


@dataclass(frozen=True)
class Stage:
    """Cases on which the subject is compared with each mutant, and the part of the results that counts."""

    name: str
    cases: Callable[[Capabilities], list[Case]]
    view: Callable[[Case, Results], Results] = lambda _, seen: seen
    request: Request = ONE_CALL
    needs: tuple[Feature, ...] = ()
    inject: str = ""  # a method whose result on the subject is fed to the reference, to hide earlier faults
    after: tuple[str, ...] = ()  # looked at only once one of these stages is explained
    only_if_unexplained: str = ""  # and only if this one was looked at and is not
    bypassable: bool = False  # the code's forward pass need not go through what this stage calls
    separating: Callable[[Capabilities], list[Case]] | None = None  # further cases, to tell two faults apart


def only_gradients(_: Case, seen: Results) -> Results:
    return {key: array for key, array in seen.items() if isinstance(key, Gradient)}


def stages_of(builder: CaseBuilder) -> tuple[Stage, ...]:
    """Those that a formula's blocks ask for, each turning on one more feature, and then the gradients."""
    signature = builder.formula.signature
    probes: dict[str, list[Probe]] = {}
    for probe in (probe for block in builder.formula.blocks for probe in block.probes):
        probes.setdefault(probe.stage, []).append(probe)

    def cases(wanted: list[Probe], gradients: bool, capabilities: Capabilities) -> list[Case]:
        return [case for probe in wanted if (case := _case_of(probe, builder, capabilities, gradients))]

    def inner_queries(_: Case, seen: Results) -> Results:
        """A causal fault may leave the first query, or those next to the padding, nothing to read."""
        return {
            key: np.moveaxis(array, at, 0)[1:-3] if array.shape[at] > 4 else array
            for key, array in seen.items()
            for at in [signature.axes(key).index(QUERIES if QUERIES in signature.roles else SOURCE)]
        }

    separating = partial(
        cases, [probe for each in probes.values() for probe in each if probe.separates], False
    )
    forward = (
        Stage(
            name,
            partial(cases, [probe for probe in each if not probe.separates], False),
            _whether_rows_differ if each[0].same_rows else inner_queries,
            separating=separating if any(probe.separates for probe in each) else lambda _: [],
        )
        for name, each in probes.items()
    )
    backward = partial(cases, probes["plain"][:1], True)
    last = Stage("gradients", backward, only_gradients, needs=(Feature.GRADIENTS,), after=("plain",))
    return *forward, replace(last, separating=lambda _: [])


def _case_of(probe: Probe, builder: CaseBuilder, capabilities: Capabilities, gradients: bool) -> Case | None:
    """None if the subject cannot be asked this."""
    formula, signature = builder.formula, builder.formula.signature
    wanted = {name: usable for name, usable in probe.options.items() if name in signature.options}
    usable = {name: [*filter(usable, capabilities.options.get(name, ()))] for name, usable in wanted.items()}
    if not all(usable.values()) or not capabilities.arrays.issuperset((*probe.masks, *probe.arrays)):
        return None
    sizes = {axis: _SIZES.get(axis, _WIDTH) for axis in signature.roles}
    for axis, size in probe.sizes.items():
        sizes |= dict.fromkeys(capabilities.tied_to(axis), size) if axis in sizes else {}
    options = {name: values[0] for name, values in usable.items()}
    case = builder.plain(capabilities, sizes, 1, gradients, **options)
    if BIAS in capabilities.arrays and Feature.ADDITIVE_MASK in capabilities:
        case = case.with_arrays({BIAS: np.zeros((1, 1, 1, case.sizes[SOURCE]))})
    case = case.with_arrays({name: _mask(name, capabilities, case) for name in probe.masks})
    case = formula.placed(case)
    zeros = [name for name in probe.zeros if name in case.arrays] or ["query"] * bool(probe.zeros)
    case = case.with_arrays({name: np.zeros_like(case.arrays[name]) for name in zeros if name in case.arrays})
    if probe.same_rows:
        case = signature.take(case, BATCH, [0] * case.sizes[BATCH])
    return case if formula.is_ordinary(case, capabilities) else None


def _mask(name: str, capabilities: Capabilities, case: Case) -> Array:
    """No row is all masked or all readable: what code does with those is a matter of style."""
    random, position = Random(3), np.arange(case.sizes[SOURCE])
    if name == MASK:
        prefixes: Array = position < len(position) - 1 - np.arange(case.sizes[BATCH])[:, None] % 2
        return prefixes & (position != 1) if Feature.HOLES in capabilities else prefixes
    shape = pair_shape(capabilities, case.sizes, random)
    if name == BIAS:
        return random.randint(-2, 3, shape) * (position > 0) * 1.0
    pairs: Array = (random.random_sample(shape) < 0.6) | np.isin(position, (0, len(position) - 3))
    return pairs & np.not_equal(position, 2)


def _whether_rows_differ(_: Case, seen: Results) -> Results:
    """Noise cannot be matched number by number, but it shows as equal rows that give unequal results."""
    return {"noise": np.array([any((np.ptp(array, 0) > 0.05).any() for array in seen.values())], float)}
