"""The cases of the checks at real sizes, from short ones to the longest."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from statistics import median

from msgspec.structs import replace

from harness.engine.call_timer import CallTimer
from harness.engine.reach import Reach
from harness.engine.runner import Attempt, CheckOutcome
from harness.properties.check import Check
from harness.properties.inputs.large_cases import LARGE_SCORES, build_large
from harness.properties.inputs.large_recipes import large_recipes, past_int32
from harness.properties.locating.saturation import looks_like_a_cap
from harness.reports.model import RelativeError
from harness.spec import HALF_DTYPES
from harness.spec.large_case import LargeRecipe

EXAMPLES_A_ROUND = 40  # of `--examples`, for which each length is tried once


@dataclass(frozen=True)
class LargeCases:
    """A source of cases for `run_checks`. It stops at a check's first failure, but not at a hazard."""

    reach: Reach
    earlier: Sequence[CheckOutcome]  # grows as the run goes
    seed: int
    examples: int | None = None
    seconds: float | None = None  # for each check
    timer: CallTimer | None = None
    has_device: bool = False  # with the memory for offsets past int32

    def __call__(self, check: Check, attempt: Attempt) -> None:
        deadline = time.monotonic() + (self.seconds or math.inf)
        self.reach.renew_budget(self.reach.capabilities.dtypes[0])
        for recipe in self._recipes(check):
            if (
                attempt(build_large(self.reach.formula, self.reach.capabilities, self.reach.within(recipe)))
                == math.inf
            ):
                return
            if time.monotonic() > deadline:
                return

    def _recipes(self, check: Check) -> Iterator[LargeRecipe]:
        examples, (main, *further) = self.examples or EXAMPLES_A_ROUND, self.reach.capabilities.dtypes
        rounds = (
            count() if self.seconds and not self.examples else range(math.ceil(examples / EXAMPLES_A_ROUND))
        )
        reach, gradients = self.reach, check.inputs.gradients == "yes"
        effort = 1 if examples < EXAMPLES_A_ROUND / 2 else 2 if gradients else 3
        if self.timer and self.timer.compilations:  # each case is a new shape
            effort, further = 1, further[:1]
        # What a small case has shown already would only hide what a large one can.
        known = {outcome.check.id for outcome in self.earlier if outcome.went_wrong}
        further = [dtype for dtype in further if dtype in HALF_DTYPES and "half-precision" not in known]
        if self.has_device and not gradients and "non-contiguous" not in known:
            dtype = next((dtype for dtype in (main, *further) if dtype in HALF_DTYPES), main)
            first = next(large_recipes(reach.formula, reach.capabilities, dtype, reach.max_length, 1, ""))
            yield from filter(None, [past_int32(first, reach.capabilities)])
        milder = self._milder_regimes() if "large-scores" in known else {}
        for number in rounds:
            for dtype in (main, *further):
                seed = f"{self.seed} {check.id} {dtype} {number}"
                own_effort = effort if dtype == main else 1
                for recipe in large_recipes(
                    reach.formula, reach.capabilities, dtype, reach.max_length, own_effort, seed
                ):
                    yield replace(
                        recipe,
                        gradients=gradients,
                        regime=milder.get(recipe.regime, recipe.regime),
                        strided="" if "non-contiguous" in known else recipe.strided,
                    )

    def _milder_regimes(self) -> dict[str, str]:
        """For code that huge scores upset. A wrong cap is no mere hazard: it shows at real ones."""
        found = (v for o in self.earlier if o.check.id == "large-scores" for _, v in o.failures)
        if any(looks_like_a_cap(self.reach.formula, self.reach.capabilities, each) for each in found):
            return {"sharp": "peaked"}
        return dict.fromkeys(LARGE_SCORES, "unit")


def precision_of(outcomes: Sequence[CheckOutcome]) -> list[RelativeError]:
    """For each dtype, the median over the results that passed."""
    figures: dict[str, dict[bool, list[float]]] = {}
    for dtype, is_gradient, figure in (each for outcome in outcomes for each in outcome.precision):
        figures.setdefault(dtype, {False: [], True: []})[is_gradient].append(figure)
    return [
        RelativeError(dtype, *(float(f"{median(each):.2g}") if each else None for each in found.values()))
        for dtype, found in figures.items()
        if dtype != "float64"  # which is judged as float32
    ]
