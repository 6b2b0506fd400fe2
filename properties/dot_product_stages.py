"""How a wrong dot-product attention is taken apart: each stage turns on one more feature."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from harness.properties import mha, sdpa
from harness.properties.capabilities import Capabilities
from harness.properties.inputs.cases import build_case, pair_shape
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.properties.stage import Stage
from harness.properties.theory import Theory
from harness.spec.case import GRAD, Case, Scalar
from harness.spec.precision import Array
from harness.spec.signature import BATCH, BIAS, MASK, PAIR_MASK, QUERIES, SOURCE

Arrays = Mapping[str, Array]
# Lengths and widths are equal where they can be, so that code which mixes them up still runs.
_SIZES = {"B": 3, "H": 2, "Hkv": 2, "G": 2, "T": 8, "S": 8, "D": 3, "Dv": 3, "E": 3}


@dataclass(frozen=True)
class Probe:
    masks: tuple[str, ...] = ()
    sizes: Mapping[str, int] = field(default_factory=dict)
    options: Mapping[str, Callable[[Scalar], bool]] = field(default_factory=dict)  # else the first value
    gradients: bool = False
    same_rows: bool = False

    def case(self, theory: Theory, capabilities: Capabilities) -> Case | None:
        """None if the subject cannot be asked this."""
        chosen = {
            n: [*filter(self.options.get(n, lambda _: True), v)] for n, v in capabilities.options.items()
        }
        if not all(chosen.values()) or not all(name in capabilities for name in self.masks):
            return None
        options = {name: values[0] for name, values in chosen.items()}
        sizes = {axis: _SIZES.get(axis, 3) for axis in theory.signature.roles}
        for axis, size in self.sizes.items():
            sizes |= dict.fromkeys(capabilities.tied_to(axis), size)
        sizes = capabilities.resolve(theory.signature, theory.fit(sizes, options, capabilities))
        recipe = Recipe(sizes, [sizes[SOURCE]], seed=1, options=options, dtype=capabilities.dtypes[0])
        bare = replace(capabilities, features=capabilities.features - {PAIR_MASK, BIAS})
        case = build_case(theory, bare, InputSpace(gradients="yes" if self.gradients else "no"), recipe)
        if BIAS in capabilities and "additive_mask" in capabilities:
            case = case.with_arrays({BIAS: np.zeros((1, 1, 1, sizes[SOURCE]))})
        case = case.with_arrays({name: _mask(name, theory, capabilities, case) for name in self.masks})
        if self.same_rows:
            case = theory.signature.take(case, BATCH, [0] * sizes[BATCH])
        return case if theory.admits(case, capabilities) and not theory.has_empty_row(case) else None


def _mask(name: str, theory: Theory, capabilities: Capabilities, case: Case) -> Array:
    """No row is all masked or all readable: what code does with those is a matter of style."""
    random, position = np.random.RandomState(3), np.arange(case.sizes[SOURCE])
    if name == MASK:
        row = np.arange(case.sizes[BATCH])[:, None]
        prefixes: Array = position < len(position) - 1 - row % 2
        return prefixes & (position != 1) if "holes" in capabilities else prefixes
    shape = pair_shape(theory.signature, capabilities, case.sizes, random)
    if name == BIAS:
        return random.randint(-2, 3, shape) * (position > 0) * 1.0
    pairs: Array = ((random.random_sample(shape) < 0.6) | np.isin(position, (0, len(position) - 3))) & (
        position != 2
    )
    return pairs


def _stages(theory: Theory, probes: Mapping[str, list[Probe]]) -> tuple[Stage, ...]:
    def inner_queries(_: Case, seen: Arrays) -> Arrays:
        """A causal fault may leave the first query, or those next to the padding, nothing to read."""
        return {
            name: np.moveaxis(array, at, 0)[1:-3] if array.shape[at] > 4 else array
            for name, array in seen.items()
            for at in [theory.signature.axes(name).index(QUERIES)]
        }

    def stage(name: str, wanted: list[Probe]) -> Stage:
        def cases(capabilities: Capabilities) -> list[Case]:
            return [case for probe in wanted if (case := probe.case(theory, capabilities))]

        if wanted[0].gradients:
            return Stage(name, cases, _gradients, needs=("gradients",), once=("plain",))
        return Stage(name, cases, _whether_rows_differ if wanted[0].same_rows else inner_queries)

    return tuple(stage(name, wanted) for name, wanted in probes.items())


def _gradients(_: Case, seen: Arrays) -> Arrays:
    return {name: array for name, array in seen.items() if name.startswith(GRAD)}


def _whether_rows_differ(_: Case, seen: Arrays) -> Arrays:
    """Noise cannot be matched number by number, but it shows as equal rows that give unequal results."""
    return {"noise": np.array([any((np.ptp(array, 0) > 0.05).any() for array in seen.values())], float)}


_CAUSAL = {"causal": bool}
_FEATURES = {
    "plain": [Probe(), Probe(options={"scale": bool})],
    "masks": [Probe((MASK,)), Probe((PAIR_MASK,)), Probe((MASK, PAIR_MASK)), Probe((BIAS,))],
    "causal": [Probe(options=_CAUSAL), Probe((MASK,), options=_CAUSAL), Probe((PAIR_MASK,), options=_CAUSAL)],
    "alignment": [
        Probe(sizes={QUERIES: 6}, options={**_CAUSAL, "align": lambda align: align == "top_left"}),
        Probe(sizes={QUERIES: 6}, options={**_CAUSAL, "align": lambda align: align != "top_left"}),
    ],
}
_GRADIENTS = {"gradients": [Probe(gradients=True)]}
# The last tile of 245 holds a different number of keys for each tile size, and that of 133 lacks one.
# Tiling comes first, since what its faults do to a source shorter than one tile is a matter of style.
_TILES = {"tiles": [Probe(sizes={"B": 1, "Hkv": 1, "G": 1, QUERIES: 12, SOURCE: n}) for n in (133, 245)]}
_WINDOW = {"window": [Probe(options={**_CAUSAL, "window": bool})]}
_NOISE = {"noise": [Probe(same_rows=True), Probe(options={"dropout": bool}, same_rows=True)]}

SDPA_STAGES = _stages(sdpa.THEORY, _TILES | _FEATURES | _WINDOW | _GRADIENTS)
MHA_STAGES = _stages(mha.THEORY, _NOISE | _FEATURES | _GRADIENTS)
