"""Fills a recipe with numbers."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from math import prod

import numpy as np

from harness.properties.capabilities import Capabilities
from harness.properties.inputs.recipe import InputSpace, Recipe
from harness.properties.theory import Random, Theory
from harness.spec.case import UPSTREAM, Case
from harness.spec.precision import LARGEST, Array, rounded
from harness.spec.signature import MASK, PAIR_MASK, QUERIES, SOURCE, Signature

# In the biggest intermediate. Additive attention's is [B, T, S, A], and the oracle holds several.
MAX_ELEMENTS = 1 << 16
LONG = 65  # positions

_random = Random()  # reseeding one costs far less than making one


def build_case(
    theory: Theory, capabilities: Capabilities, draw: InputSpace, recipe: Recipe, salt: int = 0
) -> Case:
    """`salt` refills the values, and keeps the structure."""
    signature = theory.signature
    seed = (recipe.seed + salt) % 2**32
    _random.seed(seed)
    sizes = capabilities.resolve(signature, recipe.sizes)
    names = [name for name in signature.inputs if name in capabilities or name not in signature.optional]
    names += [name for name in signature.parameters if name in capabilities]
    arrays = {name: _unit_scale(signature, name, sizes) for name in names}
    theory.regimes[recipe.regime](arrays, _random)
    if draw.gradients != "no" and "gradients" in capabilities:
        arrays |= {UPSTREAM + name: _unit_scale(signature, name, sizes) for name in capabilities.outputs}
    case = Case(
        sizes,
        arrays | _masks(signature, capabilities, recipe, sizes),
        recipe.options,
        recipe.dtype,
        seed,
        recipe.variant,
    )
    case = theory.finish(case, capabilities, _random)
    if draw.rows not in ("empty", "any"):
        case = _without_empty_rows(theory, case)
    if recipe.garbage:
        magnitude = float(recipe.garbage)
        if np.isfinite(magnitude):
            magnitude = min(magnitude, LARGEST[case.dtype] / 1e3)
        case = _padded_with(theory, case, lambda shape: magnitude * _random.uniform(-1, 1, shape))
    floats = {
        name: rounded(array, case.dtype) for name, array in case.arrays.items() if array.dtype.kind == "f"
    }
    return case.with_arrays(floats)


def within_budget(
    signature: Signature, capabilities: Capabilities, sizes: Mapping[str, int]
) -> dict[str, int]:
    """Halves free axes until the biggest intermediate fits. A long sequence is what is spared the longest."""
    sizes = capabilities.resolve(signature, sizes)
    axes = signature.factors(signature.largest)
    while prod(sizes[axis] for axis in axes) > MAX_ELEMENTS:
        long = [axis for axis in (QUERIES, SOURCE) if sizes.get(axis, 0) > LONG]
        # One row and one head leave room for a long sequence that attends to itself.
        least = {"batch": 1, "heads": 1} if sum(axis in long for axis in axes) > 1 else {}
        free = [
            a
            for a, role in signature.roles.items()
            if capabilities.is_free(a) and sizes[a] > least.get(role, 3)
        ]
        if not (free := [axis for axis in free if set(capabilities.tied_to(axis)) & set(axes)]):
            break
        axis = max(
            free, key=lambda axis: sizes[axis] / (128 if axis in long else 64 if axis == SOURCE else 1)
        )
        smaller = capabilities.resolve(signature, {**sizes, axis: sizes[axis] // 2})
        if smaller[axis] >= sizes[axis]:  # the binding sets a lower limit
            break
        sizes = smaller
    return dict(sizes)


def padding_of(theory: Theory, case: Case, name: str) -> Array | None:
    """Where an array of the case, or an output, belongs to a padded position; None if nowhere."""
    axes = theory.signature.axes(name)
    along = [axis for axis in theory.source_axes(case) if axis in axes]
    if not along or MASK not in case.arrays:
        return None
    padding = theory.signature.spread(~case.arrays[MASK], ("B", along[-1]), axes)
    return np.broadcast_to(padding, theory.signature.shape(name, case.sizes))


def zero_padded(theory: Theory, case: Case) -> Case:
    return _padded_with(theory, case, np.zeros)


def _padded_with(theory: Theory, case: Case, content: Callable[[tuple[int, ...]], Array]) -> Case:
    changed = {}
    for name in theory.signature.inputs:
        if name in case.arrays and (padding := padding_of(theory, case, name)) is not None:
            changed[name] = np.where(padding, content(padding.shape), case.arrays[name])
    return case.with_arrays(changed)


def _unit_scale(signature: Signature, name: str, sizes: Mapping[str, int]) -> Array:
    values: Array = _random.standard_normal(signature.shape(name, sizes))
    if name not in signature.parameters:
        return values
    return values * (0.5 if name.startswith("b") else values.shape[-1] ** -0.5)


def _masks(
    signature: Signature, capabilities: Capabilities, recipe: Recipe, sizes: Mapping[str, int]
) -> dict[str, Array]:
    masks = {}
    if MASK in capabilities:
        batch, source = signature.shape(MASK, sizes)
        mask = np.arange(source) < np.resize(recipe.lengths, batch)[:, None]
        if recipe.placement == "left" and "holes" in capabilities:
            mask = mask[:, ::-1]
        elif recipe.placement == "holes" and "holes" in capabilities:
            mask = np.take_along_axis(mask, _random.random_sample(mask.shape).argsort(), 1)
        masks[MASK] = mask
    if PAIR_MASK in capabilities and _random.random_sample() < 0.5:
        masks[PAIR_MASK] = _random.random_sample(pair_shape(signature, capabilities, sizes, _random)) < 0.7
    return masks


def pair_shape(
    signature: Signature, capabilities: Capabilities, sizes: Mapping[str, int], random: Random
) -> list[int]:
    """A shape for something that holds a number for each query and position, often broadcast."""
    shape = []
    for axis in signature.axes(PAIR_MASK):
        allowed = all(
            factor in capabilities.pair_axes or sizes[factor] == 1 for factor in signature.factors([axis])
        )
        varies = axis == SOURCE or random.random_sample() < (0.85 if axis == QUERIES else 0.6)
        shape.append(sizes[axis] if allowed and varies else 1)
    return shape


def _without_empty_rows(theory: Theory, case: Case) -> Case:
    """Masks and causality together can leave a query nothing. Unmask what it takes, and no more."""
    if not theory.has_empty_row(case):
        return case
    if PAIR_MASK in case.arrays:
        pairs, empty = case.arrays[PAIR_MASK], ~theory.readable(case).any(-1, keepdims=True)
        shared = tuple(axis for axis, length in enumerate(pairs.shape) if length == 1)
        case = replace(case, arrays={**case.arrays, PAIR_MASK: pairs | np.any(empty, shared, keepdims=True)})
    if MASK in case.arrays:
        starved = ~np.all(theory.readable(case).any(-1).reshape(len(case.arrays[MASK]), -1), 1, keepdims=True)
        case = case.with_arrays({MASK: case.arrays[MASK] | starved})
    return case
