"""The live search: Hypothesis draws recipes, steered toward the largest error relative to its bound."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from itertools import takewhile

from hypothesis import Phase, given, seed, target
from msgspec.structs import replace

from harness.engine.overlap import in_lanes
from harness.engine.runner import Attempt, Runner
from harness.properties.check import Check
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.corpus import STRATA_AT_ONCE, draw_recipes
from harness.properties.inputs.recipe import Recipe
from harness.properties.inputs.strategies import recipes, search_settings

DEFAULT_EXAMPLES = 40
FULL_SHARE = 50  # a law with this many trials gets all the examples, and others in proportion
LEAST_SHARE = 0.2
ROUND = 200  # Hypothesis remembers what it has tried, so a long search starts afresh this often
FAILED = 10.0  # radii, as a score


class _Stop(BaseException):
    """Leaves Hypothesis at once. An ordinary exception would be taken for a failure, and replayed."""


class LiveCases:
    def __init__(
        self,
        runner: Runner,
        laws: Sequence[Check],
        from_seed: int,
        examples: int | None,
        seconds: float | None,
    ) -> None:
        self._runner, self._seed = runner, from_seed
        self._examples = examples or (None if seconds else DEFAULT_EXAMPLES)
        self._end = time.monotonic() + seconds if seconds else math.inf
        self._waiting = [law for law in laws if not law.why_skipped(runner.capabilities)]

    def __call__(self, law: Check, attempt: Attempt) -> None:
        theory, capabilities = self._runner.theory, self._runner.capabilities
        del self._waiting[: self._waiting.index(law)]
        share = _share(law) / sum(map(_share, self._waiting))
        deadline = time.monotonic() + (self._end - time.monotonic()) * share
        left = math.ceil(self._examples * _share(law)) if self._examples else math.inf
        left = min(left, 1) if law.trials == 1 else left
        tried = 0

        def may_go_on(_: object = None) -> bool:
            # However short the time, no check passes without a trial.
            return left > 0 and not (tried and time.monotonic() > deadline)

        def run(recipe: Recipe) -> float:
            nonlocal left, tried
            left, tried = left - 1, tried + 1
            return min(attempt(build_case(theory, capabilities, law.draw, recipe)), FAILED)

        def try_one(recipe: Recipe) -> float:
            if not may_go_on():
                raise _Stop
            try:
                return run(recipe)
            except Exception as error:
                raise _Stop from error

        # Each kind of case comes once before the search is left to itself.
        kinds = int(min(left, max(STRATA_AT_ONCE, len(law.draw.variants))))
        in_lanes(run, takewhile(may_go_on, draw_recipes(theory, capabilities, law, kinds, self._seed)))
        try:
            while may_go_on():
                self._steer(
                    law, try_one, int(min(left, ROUND)), zlib.crc32(f"{self._seed} {law.id} {tried}".encode())
                )
        except _Stop as stop:
            if stop.__cause__:
                raise stop.__cause__ from None

    def _steer(self, law: Check, try_one: Callable[[Recipe], float], examples: int, round_seed: int) -> None:
        @seed(round_seed)
        @search_settings(examples, Phase.target)
        @given(recipes(self._runner.theory, self._runner.capabilities, law))
        def steered(recipe: Recipe) -> None:
            # Hypothesis repeats its favourite integers, which would give every run the same values.
            target(try_one(replace(recipe, seed=(recipe.seed + round_seed) % 2**32)))

        steered()


def _share(law: Check) -> float:
    return min(1.0, max(LEAST_SHARE, law.trials / FULL_SHARE))
