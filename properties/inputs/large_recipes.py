"""Chooses the recipes of a run at real sizes, from short ones to the longest."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np
from msgspec.structs import replace

from harness.spec import Capabilities, Case, Feature, Scalar
from harness.spec.block import Random, Sizes
from harness.spec.formula import Formula
from harness.spec.large_case import LargeRecipe
from harness.spec.signature import BATCH, BIAS, MASK, PAIR_MASK, QUERIES, SOURCE

USUAL_POWER = 4096  # a default run goes a little past it
SHORTEST_POWER = 64
WIDTHS = (64, 128, 256, 128, 32, 96, 64, 80, 192, 40, 160, 16)
MOST_PAIRS = 36_000_000  # of a query and a key, over all heads: two heads at the usual length
MOST_PAIRS_WHEN_SHORT = 1 << 22
MOST_KEYS = 1 << 15  # over all query heads
MOST_ELEMENTS = 1 << 21  # in one input
LONGEST_WITH_PAIRS = 2 * USUAL_POWER
_ALONE = 2100  # the length at which each option and mask is tried with no other
_CHUNKED = 9 * 128 + 1  # also one past a tile of 96, 144, 192 or 384
_MOST_HEADS_ALONE = 4  # over the batch, as such cases are many
FEW_HEADS = 4  # along one axis. Only two short cases have more
_WIDEST_LAYER = 512  # H * D, in those
# Key heads and the size of their groups, as in Llama, Qwen, GLM, StarCoder and Falcon.
_MANY_HEADS, _LARGE_GROUPS = ((8, 5), (8, 7), (5, 8), (6, 6)), ((2, 24), (1, 48), (1, 71), (2, 32))

# T is S, 1, a few, a good part of S, or more than S.
Form = Literal["square", "one", "few", "chunk", "tall"]
Variety = Literal["plain", "mixed", "all"]  # how many of the options with several values are on


@dataclass(frozen=True)
class _Step:
    length: int
    form: Form = "square"
    variety: Variety = "mixed"
    widest: int = max(WIDTHS)
    only: str = ""  # the one option or mask that a plain step has on
    regime: str = ""  # if it is not to be drawn
    heads: tuple[tuple[int, int], ...] = ()  # to draw from, in place of a few


class _Cycles:
    """Draws each value of a list once before any comes again, so that few cases cover much."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._left: dict[object, list[Any]] = {}

    def __call__(self, name: object, values: Sequence[Any]) -> Any:
        if not self._left.get(name):
            self._left[name] = [values[at] for at in self._random.permutation(len(values))]
        return self._left[name].pop()


def large_recipes(
    formula: Formula,
    capabilities: Capabilities,
    dtype: str,
    max_length: int | None,
    effort: int,
    seed: str,
) -> Iterator[LargeRecipe]:
    """Without gradients. An `effort` of 1 gives about 5 recipes, 2 about 11, and 3 about 21.

    From 2 on, two short ones have many heads, and each option and each kind of mask adds two, or at 3 four.
    """
    random = Random(zlib.crc32(seed.encode()))
    cycle = _Cycles(random)
    capabilities = capabilities.with_any_length() if max_length else capabilities
    masks = _masks_taken(capabilities)
    varied = [name for name, values in large_options(formula, capabilities).items() if len(values) > 1]
    for step in _steps(random, max_length, effort, [*varied, *masks]):
        if step.heads and formula.signature.mods.keys() & capabilities.options.keys():
            continue  # the user's function may index a table by the head
        # Long cases have cycles of their own, since only they show some faults.
        group = (step.length >= USUAL_POWER - 1, step.variety == "plain")
        drawn = _sizes(capabilities, step, cycle, random)
        for _ in range(4):
            options = _options(formula, capabilities, step, cycle, group)
            sizes = _fitted(formula, capabilities, drawn, options)
            if step.form == "square" or _reads_the_last_key(formula, sizes, options):
                break
        layers = capabilities.arrays & formula.signature.layers
        if step.heads and any(prod(formula.signature.shape(name, sizes)) > MOST_ELEMENTS for name in layers):
            continue  # an option, such as `rotary_dim`, has made the heads wide
        is_plain = step.variety == "plain"
        regimes = ("unit", "marked") if is_plain else ("sharp", "unit", "peaked", "marked", "rising", "flat")
        mask: Any = step.only * (step.only in masks) if is_plain else cycle(("mask", group), ["", "", *masks])
        yield LargeRecipe(
            {axis: sizes[axis] for axis in formula.signature.roles},
            int(random.randint(2**32, dtype=np.int64)),
            dtype,
            options,
            regime=step.regime or cycle(("regime", group), regimes),
            padding=mask if mask not in (PAIR_MASK, BIAS) else "",
            pairs=(mask,) if mask in (PAIR_MASK, BIAS) and step.length <= LONGEST_WITH_PAIRS else (),
            strided="" if is_plain else cycle(("strided", group), ("", "", "rows", "odd")),
        )


def past_int32(recipe: LargeRecipe, capabilities: Capabilities) -> LargeRecipe | None:
    """With rows of the batch so far apart that their stride fits an int32, and the last offset does not."""
    sizes = capabilities.resolve(recipe.sizes | {BATCH: 3})
    if sizes[BATCH] < 3:
        return None
    return replace(recipe, sizes={axis: sizes[axis] for axis in recipe.sizes}, strided="far")


def large_options(formula: Formula, capabilities: Capabilities) -> dict[str, tuple[Scalar, ...]]:
    """The values to try. Where the binding leaves an option's values open, a block may have its own."""
    options = dict(capabilities.options)
    for block in formula.blocks:
        for name, values in block.large_options.items():
            options |= {name: values} if name in capabilities.open_options else {}
    return options


def _masks_taken(capabilities: Capabilities) -> list[str]:
    """Placements of the padding, and arrays with a number for each pair."""
    placements = ["right", "left", "holes"] if Feature.HOLES in capabilities else ["right"]
    pairs = [name for name in (PAIR_MASK, BIAS) if name in capabilities.arrays]
    return [*(placements if MASK in capabilities.arrays else ()), *pairs]


def _steps(random: Random, max_length: int | None, effort: int, features: list[str]) -> Iterator[_Step]:
    def beside(power: int) -> int:
        return power + int(random.choice([1, 1, -1, 0, random.randint(2, power // 8)]))

    top = min(max_length or USUAL_POWER, USUAL_POWER)
    ragged = top + int(random.randint(2, 130))
    past, last = (min(length, max_length or length) for length in (top + 1, ragged))
    others: list[Form] = ["few", "chunk", "tall"]
    powers = [1 << n for n in range(SHORTEST_POWER.bit_length() - 1, (top - 1).bit_length())]
    for at, power in enumerate(powers[:: 1 if effort > 1 else -2][:: 1 if effort > 1 else -1]):
        yield _Step(min(top, beside(power)), variety="plain" if at == 0 else "mixed")
        if effort > 2:
            yield _Step(min(top, beside(power)), others[at % len(others)])
    # One feature hides another's fault, as a window hides the padding. And a kernel's paths for prefill
    # and decoding each apply it in their own way.
    for at, feature in enumerate(features if effort > 1 else ()):
        alone = partial(_Step, variety="plain", widest=64, only=feature)
        yield from (alone(min(top, _ALONE + at)), alone(min(top, _CHUNKED), "chunk", regime="peaked"))
        if effort > 2:
            yield from (alone(past, "one", regime="sharp"), alone(last, "few"))
    yield _Step(last, variety="plain", widest=128 if effort > 1 else 64)
    yield _Step(past, "few")
    if effort > 1:
        yield from (_Step(past, variety="plain", widest=64), _Step(last, "chunk"), _Step(top, widest=64))
    if effort > 2:
        yield from (_Step(last, "few", "plain"), _Step(last, "few", "all", regime="sharp"))
        yield from (_Step(past, "tall"), _Step(max(1, top - 1), variety="all", widest=64, regime="sharp"))
    if effort > 1:  # a kernel packs a group's heads into a tile, or splits the keys by the number of heads
        yield _Step(min(top, 35), widest=32, regime="unit", heads=_MANY_HEADS)
        yield _Step(min(top, 67), "few", widest=32, regime="unit", heads=_LARGE_GROUPS)
    if max_length and max_length > last:
        # Each of these costs four times the one before, so there are few.
        further = [(1 << n) + 1 for n in range(top.bit_length(), (max_length // 2).bit_length())]
        yield from (_Step(length, variety="plain", widest=64) for length in (*further, max_length))
        yield _Step(max_length, "few", widest=128)


def _sizes(capabilities: Capabilities, step: _Step, cycle: _Cycles, random: Random) -> Sizes:
    signature, length = capabilities.signature, step.length
    widths = [width for width in WIDTHS if width <= step.widest]
    width = cycle(("width", step.widest), widths)
    sizes = {axis: width if role == "width" else 2 for axis, role in signature.roles.items()}
    for axis, role in signature.roles.items():
        if choices := capabilities.choices(axis):
            sizes[axis] = cycle(axis, choices)
        elif role in ("batch", "heads"):
            sizes[axis] = cycle(axis, (1, 2, 3) if role == "batch" else (1, 2, 2, 3, 4))
    if "Dv" in sizes and not capabilities.choices("Dv"):
        is_apart = step.variety != "plain" and cycle("Dv", (False, False, False, True))
        sizes["Dv"] = int(random.choice(widths)) if is_apart else capabilities.resolve(sizes)["D"]
    sizes[SOURCE] = length
    if QUERIES in sizes:
        form = "square" if QUERIES in capabilities.tied_to(SOURCE) else step.form
        few, part = (
            min(length, cycle("few", (1, 1, 3, 17, 65))),
            max(1, int(length * random.uniform(0.1, 0.3))),
        )
        sizes[QUERIES] = {"one": 1, "few": few, "chunk": part}.get(form, length)
        sizes[SOURCE] = part if form == "tall" else length
    if step.heads:
        sizes = _with_heads(capabilities, sizes, *cycle(step.heads, step.heads))
    most_keys = _MOST_HEADS_ALONE * length if step.only else MOST_KEYS
    return _within_budget(capabilities, sizes, most_keys, random)


def _with_heads(capabilities: Capabilities, sizes: Sizes, shared: int, group: int) -> Sizes:
    """Code that has no groups gets as many heads in all. A layer's weights grow with their square."""
    signature = capabilities.signature
    axes = [axis for axis, role in signature.roles.items() if role == "heads"]
    axes = [axis for axis in axes if capabilities.is_free(axis) and not capabilities.choices(axis)]
    is_layer = bool(capabilities.arrays & signature.layers)
    width = 8 if capabilities.is_free("D") and not capabilities.choices("D") else None
    most = _WIDEST_LAYER // (width or capabilities.resolve(sizes)["D"]) if is_layer else shared * group
    group = max(1, min(group, most))
    shared = max(1, min(shared, most // group))
    counts = (shared, group) if len(axes) > 1 else (shared * group,)
    rows = {} if capabilities.choices(BATCH) else {BATCH: min(sizes[BATCH], 1 if is_layer else 2)}
    return sizes | rows | dict(zip(axes, counts, strict=False))


def _within_budget(capabilities: Capabilities, sizes: Sizes, most_keys: int, random: Random) -> Sizes:
    """Takes away rows and heads."""
    signature = capabilities.signature
    while True:
        now = capabilities.resolve(sizes)
        longest = max(now[SOURCE], now.get(QUERIES, 0))
        keys, pairs = now[BATCH] * now["H"] * longest, prod(now[axis] for axis in signature.largest)
        most = MOST_PAIRS if longest >= USUAL_POWER - 1 else MOST_PAIRS_WHEN_SHORT
        most //= 2 if Feature.REFERENCE in capabilities else 1  # it holds all its scores, in float64
        spare = [a for a, role in signature.roles.items() if role in ("batch", "heads") and sizes[a] > 1]
        spare = [axis for axis in spare if capabilities.is_free(axis) and not capabilities.choices(axis)]
        if not spare or (pairs <= most and keys <= most_keys and keys * now["D"] <= MOST_ELEMENTS):
            return now
        axis = spare[random.randint(len(spare))]
        sizes = sizes | {axis: sizes[axis] - 1}


def _options(
    formula: Formula, capabilities: Capabilities, step: _Step, cycle: _Cycles, group: object
) -> dict[str, Scalar]:
    options, variety = {}, step.variety
    for name, (first, *others) in large_options(formula, capabilities).items():
        is_drawn = name != step.only and (len(others) == 1 or variety == "mixed")
        is_on = cycle((name, group), (False, True)) if is_drawn else variety == "all" or name == step.only
        options[name] = cycle((name, "value"), others) if others and is_on else first
    return options


def _fitted(formula: Formula, capabilities: Capabilities, sizes: Sizes, options: dict[str, Scalar]) -> Sizes:
    for block in formula.in_order:
        sizes = block.fit_large(sizes, options, capabilities)
    return capabilities.resolve(sizes)


def _reads_the_last_key(formula: Formula, sizes: Sizes, options: dict[str, Scalar]) -> bool:
    """Otherwise the length is wasted, as by a few causal queries at the top left."""
    last = np.array([sizes.get(QUERIES, sizes[SOURCE]) - 1])
    return bool(formula.readable(Case(sizes, {}, options, rows=last))[..., -1].all())
