"""Fills a large recipe with numbers, in time and memory that grow with the length and not with its square."""

import zlib
from dataclasses import replace
from functools import lru_cache
from math import prod

import numpy as np

from harness.spec import Array, Capabilities, Case, Feature, rounded
from harness.spec.block import Random
from harness.spec.blocks.alignment import query_positions
from harness.spec.blocks.masks import pair_shape
from harness.spec.formula import Formula
from harness.spec.large_case import CompactArray, LargeCase, LargeRecipe
from harness.spec.signature import BATCH, BIAS, MASK, PAIR_MASK, QUERIES, SOURCE, WEIGHTS

# Each regime's standard deviation of the scores. Large ones show a lost cap, and hide a lost key.
REGIMES = {"unit": 1.0, "marked": 1.0, "rising": 1.0, "flat": 0.25, "peaked": 3.0, "sharp": 8.0}
LARGE_SCORES = ("rising", "peaked", "sharp")
POOL = 1 << 15  # numbers, of which each row of an array is a slice
SAMPLED_PAIRS = 1 << 19  # of a sampled query and a key, over all heads
FEWEST_ROWS, MOST_ROWS = 32, 160
OTHER_POSITIONS = 384  # keys whose gradients are judged, besides those at edges
TILE = 64
_MARK = 16.0  # on the values beside a tile's edge, so that one lost key among thousands shows
_RISE = (1.0, 1.5, 2.0, 3.0)  # of the keys along the sequence, so that the running maximum keeps changing
_generator = Random()


def build_large(formula: Formula, capabilities: Capabilities, recipe: LargeRecipe) -> LargeCase:
    """No row is empty. A shorter or narrower recipe with the same seed has a part of the same inputs."""
    signature, sizes = formula.signature, capabilities.resolve(recipe.sizes)
    names = [n for n in signature.inputs if n in capabilities.arrays or n not in signature.optional]
    names += [name for name in signature.parameters if name in capabilities.arrays & signature.layers]
    # The blocks add their constants. Of each large array they see one number, which stands for its scale.
    arrays = {name: np.ones(1) for name in names}
    if MASK in capabilities.arrays:
        arrays[MASK] = np.ones(signature.shape(MASK, sizes), bool)
    bare = Case(sizes, arrays, recipe.options, recipe.dtype, recipe.seed, recipe.scenario)
    without_bias = replace(capabilities, arrays=capabilities.arrays - {BIAS})
    bare = formula.finish(bare, without_bias, _random(recipe, "blocks"))
    compact = {name: _filled(formula, recipe, bare, name, float(bare.arrays[name].item())) for name in names}
    rows = _rows(recipe, sizes, [row for block in formula.blocks for row in block.edges(bare)])
    fed = capabilities.fed if recipe.gradients and Feature.GRADIENTS in capabilities else []
    at_rows = {**sizes, QUERIES if QUERIES in sizes else SOURCE: len(rows)}
    upstream = {
        name: rounded(
            _random(recipe, f"d_{name}").standard_normal(signature.shape(name, at_rows)), recipe.dtype
        )
        for name in fed
        if name != WEIGHTS
    }
    small = replace(bare.without(*names), rows=rows, upstream=upstream)
    positions = _positions(recipe, sizes[SOURCE], rows)
    case = LargeCase(**vars(small), compact=compact, positions=positions, recipe=recipe)
    return _masked(formula, capabilities, recipe, case)


def _random(recipe: LargeRecipe, purpose: str) -> Random:
    """It serves until the next call: reseeding one costs far less than making one."""
    _generator.seed(zlib.crc32(f"{recipe.seed} {purpose}".encode()))
    return _generator


@lru_cache(64)
def _pool(name: str, size: int, dtype: str, gains: tuple[float, ...]) -> Array:
    """The same normal numbers, once for each gain. Each array has its own, or a query could equal a key."""
    normal = Random(zlib.crc32(name.encode())).standard_normal(size)
    return rounded(np.outer(gains, normal), dtype).astype(np.float32).ravel()


def _filled(formula: Formula, recipe: LargeRecipe, case: Case, name: str, gain: float) -> CompactArray:
    signature = formula.signature
    *leading, length, width = (1, *signature.shape(name, case.sizes))
    size = POOL + max(width, 1024)
    starts = np.empty((*leading, length), np.int64)
    for index in np.ndindex(*leading):
        starts[index] = _random(recipe, f"{name} {index}").randint(POOL, size=length)
    levels: tuple[float, ...] = (1.0,)
    level = np.zeros(length, int)
    if name in signature.parameters:
        # A part that all keys share would turn the error of one row sum into that of a whole gradient.
        gain *= 0.02 if name == "b_k" else 0.5 if name.startswith("b") else width**-0.5
    elif name in ("query", "x"):
        makes_the_keys_too = "keys" not in case.arrays
        gain *= REGIMES[recipe.regime] ** (0.5 if makes_the_keys_too else 1)
    elif (name, recipe.regime) == ("values", "marked"):
        level = np.isin((np.arange(length) + 1) % (4 * TILE), (0, 1)).astype(int)
        levels, level[-1] = (1.0, _MARK), 1
    elif (name, recipe.regime) == ("keys", "rising"):
        levels, level = _RISE, np.arange(length) * len(_RISE) // length
    pool = _pool(name, size, recipe.dtype, tuple(gain * each for each in levels))
    starts = (starts + level * size).reshape(signature.shape(name, case.sizes)[:-1])
    return CompactArray(pool, starts, width)


def _edges(length: int) -> list[int]:
    """The first and last positions and those beside each power of two, the likeliest to go wrong first."""
    powers = [1 << n for n in range(length.bit_length(), 3, -1)]
    last_tile = (length - 1) // TILE * TILE
    edges = [0, length - 1, 1, length - 2, last_tile, *(p + side for p in powers for side in (0, -1))]
    return [at for at in dict.fromkeys(edges) if 0 <= at < length]


def _rows(recipe: LargeRecipe, sizes: dict[str, int], further: list[int]) -> Array:
    """The edges, and one row from each stretch between them."""
    queries = sizes.get(QUERIES, sizes[SOURCE])
    count = SAMPLED_PAIRS // (sizes[BATCH] * sizes["H"] * sizes[SOURCE])
    if queries <= (count := min(max(count, FEWEST_ROWS), MOST_ROWS)):
        return np.arange(queries)
    edges = _edges(queries)[: count // 2]
    stretches = count - len(edges)
    spread = (np.arange(stretches) + _random(recipe, "rows").random_sample(stretches)) * queries / stretches
    asked = [row % queries for row in (*recipe.rows, *further) if -queries <= row < queries]
    return np.unique([*edges, *spread.astype(int), *asked])


def _positions(recipe: LargeRecipe, source: int, rows: Array) -> Array:
    if source <= 2 * OTHER_POSITIONS:
        return np.arange(source)
    tiles = np.arange(0, source, TILE * max(1, source // 8192))
    others = _random(recipe, "positions").randint(source, size=OTHER_POSITIONS)
    return np.unique(np.clip([*_edges(source), *tiles, *(tiles - 1), *others, *rows], 0, source - 1))


def _masked(formula: Formula, capabilities: Capabilities, recipe: LargeRecipe, case: LargeCase) -> LargeCase:
    """With those of the recipe's masks that the code takes, and that leave every query a key."""

    def is_allowed(masked: LargeCase) -> bool:
        return formula.is_ordinary(masked.at_rows(inputs=False), capabilities)

    # The first and last rows, which are always sampled, show whether padding at either end empties any.
    if recipe.padding and MASK in case.arrays and capabilities.demands.padded_queries:
        may_have_holes = Feature.HOLES in capabilities
        placement = recipe.padding if may_have_holes else "right"
        placement = "right" if placement == "holes" and not formula.readable(case).all() else placement
        for each in dict.fromkeys((placement, "right")):
            padded = replace(case, arrays={**case.arrays, MASK: _padding(recipe, case, each)})
            padded = replace(padded, arrays=formula.placed(padded).arrays)
            if is_allowed(padded):
                case = padded
                break
    for name in (name for name in recipe.pairs if name in capabilities.arrays):
        is_padded = not np.all(case.arrays.get(MASK, True))
        with_pairs = case.with_compact({name: _pairs(capabilities, recipe, case, name)})
        if (
            QUERIES in capabilities.pair_axes
            and not (name == PAIR_MASK and is_padded)
            and is_allowed(with_pairs)
        ):
            case = with_pairs
    return case


def _padding(recipe: LargeRecipe, case: Case, placement: str) -> Array:
    (batch, source), random = case.arrays[MASK].shape, _random(recipe, "padding")
    lengths = np.ceil(random.uniform(0.2, 1, batch) * source)
    lengths[1:2] = source
    mask: Array = np.arange(source) < lengths[:, None]
    if placement == "holes":
        mask = np.stack([np.roll(row, random.randint(source)) for row in mask])
    return mask[:, ::-1] if placement == "left" else mask


def _pairs(capabilities: Capabilities, recipe: LargeRecipe, case: Case, name: str) -> CompactArray:
    """Stretches of rows share a pattern of distances, which hides whole tiles and never a row's own key."""
    queries, source, random = case.sizes[QUERIES], case.sizes[SOURCE], _random(recipe, name)
    leading = pair_shape(capabilities, case.sizes, random)[:2]
    if name == BIAS:
        pool = rounded(random.standard_normal(POOL + source), recipe.dtype).astype(np.float32)
        return CompactArray(pool, random.randint(POOL, size=(*leading, queries)), source)
    span, patterns = 2 * source - 1, []
    for run in (1, 7, 3 * TILE, max(1, source // 3)):
        patterns.append(np.repeat(random.random_sample(span // run + 1) < 0.5, run)[:span])
        patterns[-1][source - 1] = True
    stretches = random.randint(len(patterns), size=(prod(leading), queries // 23 + 1))
    which = np.repeat(stretches, 23, -1)[:, :queries].reshape(*leading, queries)
    own = np.clip(query_positions(replace(case, rows=None)), 0, source - 1)
    return CompactArray(np.concatenate(patterns), which * span + source - 1 - own, source)
