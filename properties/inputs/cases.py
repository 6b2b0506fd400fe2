"""Fills a recipe with numbers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.properties.inputs.regimes import Regime
from harness.spec import Array, Capabilities, Case, Feature, Scalar, rounded
from harness.spec.block import Random, Sizes
from harness.spec.blocks.masks import pair_shape
from harness.spec.formula import Formula
from harness.spec.precision import LARGEST
from harness.spec.signature import BIAS, MASK, PAIR_MASK, SOURCE, Signature

_random = Random()  # reseeding one costs far less than making one


@dataclass(frozen=True)
class CaseBuilder:
    """Makes one family's cases."""

    formula: Formula
    regimes: Mapping[str, Regime]  # "unit", and each other one that the family's checks name
    ordinary: tuple[str, ...]  # the regimes in which no right implementation has an excuse

    def build(self, capabilities: Capabilities, space: InputSpace, recipe: Recipe, salt: int = 0) -> Case:
        """`salt` refills the values, and keeps the structure."""
        formula, signature, seed = self.formula, self.formula.signature, (recipe.seed + salt) % 2**32
        _random.seed(seed)
        sizes = capabilities.resolve(recipe.sizes)
        names = [n for n in signature.inputs if n in capabilities.arrays or n not in signature.optional]
        names += [name for name in signature.parameters if name in capabilities.arrays & signature.layers]
        arrays = {name: _unit_scale(signature, name, sizes) for name in names}
        self.regimes[recipe.regime](arrays, _random)
        fed = capabilities.fed if space.gradients != "no" and Feature.GRADIENTS in capabilities else ()
        upstream = {name: rounded(_unit_scale(signature, name, sizes), recipe.dtype) for name in fed}
        arrays |= _masks(capabilities, recipe, sizes)
        if space.sparse_pairs and PAIR_MASK in capabilities.arrays and _random.random_sample() < 0.75:
            arrays[PAIR_MASK] = _sparse_pairs(pair_shape(capabilities, sizes, _random))
        case = Case(sizes, arrays, recipe.options, recipe.dtype, seed, recipe.scenario, upstream)
        case = formula.finish(case, capabilities, _random)
        if not space.allows_empty_rows:
            case = _without_empty_rows(formula, case)
        if recipe.garbage:
            magnitude = float(recipe.garbage)
            if np.isfinite(magnitude):
                magnitude = min(magnitude, LARGEST[case.dtype] / 1e3)
            case = padded_with(formula, case, lambda shape: magnitude * _random.uniform(-1, 1, shape))
        floats = {name: array for name, array in case.arrays.items() if array.dtype.kind == "f"}
        return case.with_arrays({name: rounded(array, case.dtype) for name, array in floats.items()})

    def plain(
        self, capabilities: Capabilities, sizes: Sizes, seed: int, gradients: bool = False, **options: Scalar
    ) -> Case:
        """A unit-scale case with no padding. Options that are not given have their first values."""
        options = {name: values[0] for name, values in capabilities.options.items()} | options
        sizes = self.formula.fit(capabilities.resolve(sizes), options, capabilities)
        recipe = Recipe(sizes, [sizes[SOURCE]], seed, options=options, dtype=capabilities.dtypes[0])
        bare = replace(capabilities, arrays=capabilities.arrays - {PAIR_MASK, BIAS})
        return self.build(bare, InputSpace(gradients="yes" if gradients else "no"), recipe)


def padding_of(formula: Formula, case: Case, name: str) -> Array | None:
    """Where an array of the case, or an output, belongs to a padded position; None if nowhere."""
    axes = formula.signature.axes(name)
    along = [axis for axis in formula.source_axes(case) if axis in axes]
    if not along or "B" not in axes or MASK not in case.arrays:
        return None
    padding = formula.signature.spread(~case.arrays[MASK], ("B", along[-1]), axes)
    return np.broadcast_to(padding, formula.signature.shape(name, case.sizes))


def padded_with(formula: Formula, case: Case, content: Callable[[tuple[int, ...]], Array]) -> Case:
    changed = {}
    for name in formula.signature.inputs:
        if name in case.arrays and (padding := padding_of(formula, case, name)) is not None:
            changed[name] = np.where(padding, content(padding.shape), case.arrays[name])
    return case.with_arrays(changed)


def _unit_scale(signature: Signature, name: str, sizes: Mapping[str, int]) -> Array:
    values: Array = _random.standard_normal(signature.shape(name, sizes))
    if name not in signature.parameters:
        return values
    return values * (0.5 if name.startswith("b") else values.shape[-1] ** -0.5)


def _masks(capabilities: Capabilities, recipe: Recipe, sizes: Mapping[str, int]) -> dict[str, Array]:
    masks = {}
    if MASK in capabilities.arrays:
        batch, source = capabilities.signature.shape(MASK, sizes)
        mask = np.arange(source) < np.resize(recipe.lengths, batch)[:, None]
        if recipe.placement == "left" and Feature.HOLES in capabilities:
            mask = mask[:, ::-1]
        elif recipe.placement == "holes" and Feature.HOLES in capabilities:
            mask = np.take_along_axis(mask, _random.random_sample(mask.shape).argsort(), 1)
        masks[MASK] = mask
    if PAIR_MASK in capabilities.arrays and _random.random_sample() < 0.5:
        masks[PAIR_MASK] = _random.random_sample(pair_shape(capabilities, sizes, _random)) < 0.7
    return masks


def _sparse_pairs(shape: list[int]) -> Array:
    """A few scattered keys, a band or blocks, besides a diagonal that leaves each query a key."""
    query, key = np.indices(shape[-2:], sparse=True)
    own, width = query * shape[-1] // shape[-2], _random.randint(2, 3 + shape[-1] // 3)
    patterns = (
        _random.random_sample(shape) < _random.choice([0.005, 0.03, 0.15]),
        np.abs(own - key) < width,
        own // width == key // width,
    )
    return np.broadcast_to(patterns[_random.randint(len(patterns))] | (own == key), shape).copy()


def _without_empty_rows(formula: Formula, case: Case) -> Case:
    """Masks and causality together can leave a query nothing. Unmask what it takes, and no more."""
    if not formula.has_empty_row(case):
        return case
    if PAIR_MASK in case.arrays:
        pairs, empty = case.arrays[PAIR_MASK], ~formula.readable(case).any(-1, keepdims=True)
        shared = tuple(axis for axis, length in enumerate(pairs.shape) if length == 1)
        case = case.with_arrays({PAIR_MASK: pairs | np.any(empty, shared, keepdims=True)})
    if MASK in case.arrays:
        starved = formula.empty_rows(case).reshape(len(case.arrays[MASK]), -1).any(1, keepdims=True)
        case = case.with_arrays({MASK: case.arrays[MASK] | starved})
    return case
