"""Changes a failing case in one respect at a time, to say what the failure needs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from msgspec import structs

from harness.properties.inputs.large_cases import build_large
from harness.properties.inputs.large_recipes import FEW_HEADS
from harness.spec import (
    BATCH,
    BIAS,
    HALF_DTYPES,
    MASK,
    PAIR_MASK,
    QUERIES,
    SOURCE,
    Capabilities,
    Case,
    Scalar,
)
from harness.spec.formula import Formula
from harness.spec.large_case import LargeCase

SHORT = 8  # a length up to this says nothing
ENOUGH_ROWS, MOST_FILLINGS = 32, 6
TILE = 128  # a multiple of the usual tiles


@dataclass
class Conditions:
    """`is_clear` says whether a case passes with room to spare, so that a faint fault is not said to end."""

    formula: Formula
    capabilities: Capabilities
    case: Case
    is_clear: Callable[[Case], bool]
    fails_unshrunk: Callable[[str, Scalar], bool]  # whether a case as it was found fails with this option

    def onset(self) -> str:
        """A length at which it fails, where one less passes."""
        sizes = self.case.sizes
        if PAIR_MASK in self.case.arrays:  # what its last column holds decides, and not the length
            return ""
        lengths = [axis for axis in (SOURCE, QUERIES) if sizes.get(axis, 0) > SHORT]
        is_square = len(lengths) == 2 and sizes[SOURCE] == sizes[QUERIES]
        found = [*filter(None, map(self._start, [lengths] if is_square else [[axis] for axis in lengths]))]
        return f"it starts at {' and '.join(found)}" if found else ""

    def _start(self, axes: list[str]) -> str:
        """A fault that is faint may have stopped the shrinking early. Most start just past a power of two."""

        def passes(length: int) -> bool | None:
            case = self._resized(dict.fromkeys(axes, length))
            return self._passes(case) if self._is_ordinary(case) else None

        length = self.case.sizes[axes[0]]
        if not passes(length - 1):
            powers = (1 << n for n in range(5, (length - 2).bit_length()) if isinstance(self.case, LargeCase))
            length = next((power + 1 for power in powers if passes(power + 1) is False), 0)
            if not length or not passes(length - 1):
                return ""
        whole = length + -length % TILE
        also = f", and so does {whole:,}" if whole > length and passes(whole) else ""
        return f"{' = '.join(axes)} = {length:,} ({length - 1:,} passes{also})"

    def path(self) -> str:
        """The options, masks and sizes without which it passes."""
        others = (words for words, other in self._others() if self._passes(other))
        needed = list(dict.fromkeys([*self._options(), *others]))
        return f"it happens only with {' and '.join(needed)}" if needed else ""

    def _options(self) -> Iterator[str]:
        """A shrunk case can need more than the fault does: one causal query has a single key to weigh."""
        case = self.case
        for name, values in self.capabilities.options.items():
            if name in case.options and (case.options[name] != values[0] or len(values) == 2):
                other = next((value for value in values if value != case.options[name]), values[0])
                changed = self._with(options={**case.options, name: other})
                if (
                    other != case.options[name]
                    and self._passes(changed)
                    and not self.fails_unshrunk(name, other)
                ):
                    yield f"{name}={case.option(name)}" + f" ({other} passes)" * (len(values) > 2)

    def _others(self) -> Iterator[tuple[str, Case | None]]:
        sizes = self.case.sizes
        yield from self._other_inputs()
        several = {BATCH: "several rows in the batch", "G": "grouped heads", "Hkv": "several key heads"}
        for axis, role in self.formula.signature.roles.items():
            size = sizes[axis]
            if (
                role == "heads"
                and size > FEW_HEADS
                and self._passes(fewer := self._resized({axis: size - 1}))
            ):
                yield f"{axis} = {size} ({size - 1} passes)", fewer
            elif axis in several and size > 1:
                yield several[axis], self._resized({axis: 1})
        if sizes.get(QUERIES, sizes[SOURCE]) != sizes[SOURCE] > SHORT:
            if sizes[QUERIES] == 1 and self._passes(self._resized({QUERIES: 2})):
                yield "one query", self._resized({QUERIES: 2})
            else:
                how = "fewer" if sizes[QUERIES] < sizes[SOURCE] else "more"
                yield (
                    f"{how} queries than keys",
                    self._resized(dict.fromkeys((QUERIES, SOURCE), max(sizes[QUERIES], sizes[SOURCE]))),
                )
        if sizes["D"] > SHORT:
            narrower = 1 << (sizes["D"] - 1).bit_length() - 1
            widths = {axis: narrower for axis in ("D", "Dv") if sizes.get(axis) == sizes["D"]}
            yield f"D = {sizes['D']} ({narrower} passes)", self._resized(widths)

    def _other_inputs(self) -> Iterator[tuple[str, Case | None]]:
        case, masks = self.case, {PAIR_MASK: "a mask for each query", BIAS: "a bias"}
        is_padded = not np.all(case.arrays.get(MASK, True))
        if not isinstance(case, LargeCase):
            yield from ((words, case.without(name)) for name, words in masks.items() if name in case.arrays)
            if is_padded:
                yield "padding", case.with_arrays({MASK: case.arrays[MASK] | True})
            return
        recipe = case.recipe
        assert recipe
        yield from ((words, self._with(pairs=())) for name, words in masks.items() if name in case.compact)
        if is_padded:
            yield "padding", self._with(padding="")
        if recipe.strided:
            how = "offsets past int32" if recipe.strided == "far" else "inputs that are not contiguous"
            yield how, self._with(strided="")
        if recipe.regime in ("peaked", "sharp", "rising"):
            yield "large scores", self._with(regime="unit")
        if case.dtype in HALF_DTYPES and "float32" in self.capabilities.dtypes:
            yield "half precision", self._with(dtype="float32")

    def _passes(self, case: Case | None) -> bool:
        """A large case of few rows can pass by luck, so it is filled several times."""
        if not case or not self._is_ordinary(case) or not self.is_clear(case):
            return False
        if not isinstance(case, LargeCase) or not case.recipe:
            return True
        seeds = range(min(MOST_FILLINGS, ENOUGH_ROWS // len(case.rows)))
        recipes = (structs.replace(case.recipe, seed=seed) for seed in seeds)
        return all(self.is_clear(build_large(self.formula, self.capabilities, each)) for each in recipes)

    def _is_ordinary(self, case: Case | None) -> bool:
        plain = case.at_rows(inputs=False) if isinstance(case, LargeCase) else case
        return bool(plain and self.formula.is_ordinary(plain, self.capabilities))

    def _with(self, **changes: Any) -> Case:
        if not isinstance(self.case, LargeCase):
            return replace(self.case, **changes)
        assert self.case.recipe
        return build_large(self.formula, self.capabilities, structs.replace(self.case.recipe, **changes))

    def _resized(self, changed: dict[str, int]) -> Case | None:
        """None if the code does not take those sizes."""
        capabilities, roles = self.capabilities, self.formula.signature.roles
        changed = {tied: size for axis, size in changed.items() for tied in capabilities.tied_to(axis)}
        sizes = capabilities.resolve({**self.case.sizes, **changed})
        if any(sizes[axis] != size for axis, size in changed.items()):
            return None
        if isinstance(self.case, LargeCase):
            return self._with(sizes={axis: sizes[axis] for axis in roles})
        case: Case | None = self.case
        for axis in changed.keys() & roles.keys():
            if case:
                case = self.formula.resized(
                    case, capabilities, axis, [n % case.sizes[axis] for n in range(sizes[axis])]
                )
        return case
