"""Cases that Hypothesis draws as the run goes, steered toward the largest error relative to its bound."""

import math
import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from hypothesis import Phase, given, seed, target
from msgspec.structs import replace

from harness.engine.call_timer import CallTimer
from harness.engine.overlap import in_lanes
from harness.engine.runner import Attempt
from harness.engine.size_pool import SizePool
from harness.properties.check import Check
from harness.properties.family import Family
from harness.properties.inputs.drawing import draw_recipes
from harness.properties.inputs.recipe import ALL_SHAPES, Recipe
from harness.properties.inputs.strategies import recipes, search_settings
from harness.spec import Capabilities

DEFAULT_EXAMPLES = 40
FULL_SHARE = 50  # a check with this many trials gets all the examples, and others in proportion
LEAST_SHARE = 0.2
IN_TURN = 0.55  # of the examples. By default that is each kind of case twice
ROUND = 200  # Hypothesis remembers what it has tried, so a long search starts afresh this often
COMPILATIONS = 8  # after which a check with a full share stops
FAILED = 10.0  # radii, as a score


class _Stop(BaseException):
    """Leaves Hypothesis at once. An ordinary exception would be taken for a failure, and replayed."""


@dataclass
class LiveCases:
    """A source of cases for `run_checks`, which shares a budget of examples or seconds among the checks."""

    family: Family
    capabilities: Capabilities
    checks: Sequence[Check]
    seed: int
    examples: int | None
    seconds: float | None
    timer: CallTimer | None = None

    def __post_init__(self) -> None:
        self._examples = self.examples or (None if self.seconds else DEFAULT_EXAMPLES)
        self._end = time.monotonic() + self.seconds if self.seconds else math.inf
        self._waiting = [check for check in self.checks if not check.why_skipped(self.capabilities)]
        self._pool = SizePool(self.family.formula, self.capabilities)

    def __call__(self, check: Check, attempt: Attempt) -> None:
        builder, capabilities = self.family.builder, self.capabilities
        del self._waiting[: self._waiting.index(check)]
        share = _share(check) / sum(map(_share, self._waiting))
        deadline = time.monotonic() + (self._end - time.monotonic()) * share
        left = math.ceil(self._examples * _share(check)) if self._examples else math.inf
        left = min(left, 1) if check.trials == 1 else left
        tried, timer = 0, self.timer
        most = timer.compilations + COMPILATIONS * _share(check) if timer else 0

        def may_go_on(_: object = None) -> bool:
            is_spent = time.monotonic() > deadline or (timer is not None and timer.compilations >= most)
            return left > 0 and not (tried and is_spent)  # no check passes without a trial

        def run(recipe: Recipe) -> float:
            nonlocal left, tried
            left, tried = left - 1, tried + 1
            if timer and timer.recompiles:
                recipe = self._pool.reused(recipe, check.inputs)
            return min(attempt(builder.build(capabilities, check.inputs, recipe)), FAILED)

        def try_one(recipe: Recipe) -> float:
            if not may_go_on():
                raise _Stop
            try:
                return run(recipe)
            except Exception as error:
                raise _Stop from error

        # Each kind of case comes before the search is left to itself. These trials overlap, and so cost less.
        share_in_turn = min(left, DEFAULT_EXAMPLES) * IN_TURN
        kinds = int(min(left, max(len(ALL_SHAPES), len(check.inputs.scenarios), share_in_turn)))
        drawn = draw_recipes(builder, capabilities, check.inputs, kinds, f"{self.seed} {check.id}")
        in_lanes(run, takewhile(may_go_on, drawn), check.interleaved)
        try:
            while may_go_on():
                round_seed = zlib.crc32(f"{self.seed} {check.id} {tried}".encode())
                self._steer(check, try_one, int(min(left, ROUND)), round_seed)
        except _Stop as stop:
            if stop.__cause__:
                raise stop.__cause__ from None

    def _steer(self, check: Check, try_one: Callable[[Recipe], float], count: int, round_seed: int) -> None:
        @seed(round_seed)
        @search_settings(count, Phase.target)
        @given(recipes(self.family.builder, self.capabilities, check.inputs))
        def steered(recipe: Recipe) -> None:
            # Hypothesis repeats its favourite integers, which would give every run the same values.
            target(try_one(replace(recipe, seed=(recipe.seed + round_seed) % 2**32)))

        steered()


def _share(check: Check) -> float:
    return min(1.0, max(LEAST_SHARE, check.trials / FULL_SHARE))
