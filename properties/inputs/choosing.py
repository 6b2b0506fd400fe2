"""Chooses a recipe: sizes, lengths, masks with holes, value regimes, padding garbage."""

import zlib
from collections.abc import Mapping, Sequence
from math import inf, prod
from typing import Protocol, TypeVar

import numpy as np

from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.recipe import InputSpace, Recipe, Rows, Shape
from harness.spec import Capabilities, Feature
from harness.spec.signature import BATCH, MASK, QUERIES, SOURCE, Role, Signature

T = TypeVar("T")
MAX_ELEMENTS = 1 << 16  # in the biggest intermediate, of which the oracle holds several
# In the softmax's Jacobians, which a student's backward pass may fill one by one, in Python.
MAX_JACOBIAN_ENTRIES = 1 << 19
LONG = 65  # positions
TILE_EDGES = (15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129)
# What each large shape enlarges, and to what.
_LARGE: dict[Shape, tuple[Role, Sequence[int]]] = {
    "long": ("source", (70, 100, 150, 200, 260, 300, 400, 512)),
    "edges": ("source", TILE_EDGES),
    "wide": ("width", (9, 16, 24, 33, 48, 64, 65, 96, 128)),
    "batch": ("batch", (8, 9, 12, 16, 17, 24, 33, 40, 70)),
}


class Chooser(Protocol):
    """The source of each choice."""

    def below(self, count: int) -> int: ...
    def several_below(self, size: int, count: int) -> list[int]: ...
    def permutation(self, values: range) -> list[int]: ...
    def boolean(self) -> bool: ...
    def seed(self) -> int: ...


class SeededChooser:
    """The same choices in every process. Hypothesis's depend on its version and on what is imported."""

    def __init__(self, seed: str) -> None:
        self._random = np.random.RandomState(zlib.crc32(seed.encode()))

    def below(self, count: int) -> int:
        return int(self._random.randint(count, dtype=np.int64))

    def several_below(self, size: int, count: int) -> list[int]:
        return [self.below(count) for _ in range(size)]

    def permutation(self, values: range) -> list[int]:
        return [int(value) for value in self._random.permutation(values)]

    def boolean(self) -> bool:
        return bool(self.below(2))

    def seed(self) -> int:
        return self.below(2**32)


def _one_of(draw: Chooser, choices: Sequence[T]) -> T:
    return choices[draw.below(len(choices))]


def _sizes(draw: Chooser, signature: Signature, shape: Shape) -> dict[str, int]:
    roles = signature.roles
    if shape == "equal":
        drawn = dict.fromkeys(roles, _one_of(draw, (3, 2, 4, 5)))
    elif shape == "different":
        drawn = dict(zip(roles, draw.permutation(range(2, len(roles) + 2)), strict=True))
    else:
        pool = {"ones": (1, 1, 2, 3), "small": (2, 3, 4, 1, 5, 6, 7)}.get(shape, (2, 3, 1, 4))
        drawn = {axis: _one_of(draw, pool) for axis in roles}
    drawn |= {axis: min(drawn[axis], 3) for axis in roles if roles[axis] == "heads"}
    if shape in _LARGE:
        role, large = _LARGE[shape]
        drawn |= {axis: _one_of(draw, large) for axis in roles if roles[axis] == role}
    if shape in ("long", "edges") and draw.boolean():
        # Causal code reads far back only if there are about as many queries as positions.
        queries = drawn[SOURCE] if draw.boolean() else _one_of(draw, TILE_EDGES[:9])
        drawn |= {axis: queries for axis in roles if roles[axis] == "queries"}
    return drawn


def _within_budget(capabilities: Capabilities, sizes: Mapping[str, int], jacobians: bool) -> dict[str, int]:
    """Halves free axes until the biggest intermediate fits. A long sequence is what is spared the longest."""
    sizes = capabilities.resolve(sizes)
    signature = capabilities.signature
    axes = signature.factors(signature.largest)
    most = MAX_JACOBIAN_ENTRIES if jacobians else inf
    while (elements := prod(sizes[axis] for axis in axes)) > MAX_ELEMENTS or elements * sizes[SOURCE] > most:
        long = [axis for axis in (QUERIES, SOURCE) if sizes.get(axis, 0) > LONG]
        # One row and one head leave room for a long sequence that attends to itself.
        least = {"batch": 1, "heads": 1} if sum(axis in long for axis in axes) > 1 else {}
        free = [axis for axis in signature.roles if sizes[axis] > least.get(signature.roles[axis], 3)]
        free = list(filter(capabilities.is_free, free))
        if not (free := [axis for axis in free if set(capabilities.tied_to(axis)) & set(axes)]):
            break
        axis = max(free, key=lambda a: sizes[a] / (128 if a in long else 64 if a == SOURCE else 1))
        smaller = capabilities.resolve({**sizes, axis: sizes[axis] // 2})
        if smaller[axis] >= sizes[axis]:  # the binding sets a lower limit
            break
        sizes = smaller
    return dict(sizes)


def _lengths(draw: Chooser, batch: int, source: int, rows: Rows) -> list[int]:
    """Counted down from `source`, so that Hypothesis's taste for small numbers gives long rows."""
    most = source if rows in ("any", "empty") else source - 1
    drawn = [source - cut for cut in draw.several_below(batch, most + 1)]
    row = draw.below(batch)
    if rows == "padded":
        drawn[row] = max(1, min(drawn[row], source - 1))
    elif rows in ("single", "empty"):
        drawn[row] = int(rows == "single")
    elif draw.boolean():
        drawn[row] = source  # as in a real batch, padded to its longest row
    return drawn


def choose_recipe(
    draw: Chooser,
    builder: CaseBuilder,
    capabilities: Capabilities,
    wanted: InputSpace,
    stratum: int | None = None,
    graded: bool = False,
) -> Recipe:
    """With a `stratum`, each kind of case comes in turn, as Hypothesis alone favours degenerate ones."""

    def choose(choices: Sequence[T], drift: int = 0) -> T:
        if stratum is None:
            return _one_of(draw, choices)
        # The drift keeps two lists of the same length from always pairing the same way.
        return choices[(stratum + drift * (stratum // len(choices))) % len(choices)]

    signature = capabilities.signature
    choices = wanted.options_for(capabilities)
    declared = (block for block in builder.formula.blocks if block.options.keys() & choices.keys())
    for name in capabilities.open_options.intersection(choices, (n for b in declared for n in b.hidden_by)):
        choices[name] += choices[name][:1] * len(choices[name])
    options = {name: _one_of(draw, values) for name, values in choices.items()}
    shape = choose(wanted.shapes, 1 if len(wanted.scenarios) > 1 else 0)
    drawn = _sizes(draw, signature, shape)
    if shape in ("long", "edges"):
        drawn |= {tied: drawn[SOURCE] for tied in capabilities.tied_to(SOURCE) if tied in drawn}
    for axis, least in wanted.least.items():
        drawn |= {tied: max(drawn[tied], least) for tied in capabilities.tied_to(axis) if tied in drawn}
    if not (is_masked := MASK in capabilities.arrays) and wanted.rows == "single":
        drawn |= dict.fromkeys(capabilities.tied_to(SOURCE), 1)
    by_hand = Feature.GRADIENTS in capabilities and Feature.AUTOGRAD not in capabilities
    drawn = _within_budget(capabilities, drawn, jacobians=graded and by_hand and wanted.gradients != "no")
    drawn = builder.formula.fit(drawn, options, capabilities)
    regimes = wanted.regimes or builder.ordinary
    return Recipe(
        sizes={axis: drawn[axis] for axis in signature.roles},
        lengths=_lengths(draw, drawn[BATCH], drawn[SOURCE], wanted.rows) if is_masked else [],
        seed=draw.seed(),
        placement=choose(wanted.placements, 2),
        regime=choose(regimes, 1) if capabilities.has_truth else "unit",
        garbage=choose(wanted.garbage, 1),
        options=options,
        dtype=choose(wanted.dtypes_for(capabilities), 1),
        scenario=choose(wanted.scenarios),
    )
