"""Makes a suite's random numbers repeat, so that its grade does."""

import random
import sys
from typing import Any

import numpy.random

from harness.grading.student_tests.worker.internals import HYPOTHESIS_SETTINGS, replace_entropy


def seed_everything(seed: int) -> None:
    """Generators made without a seed draw one from the system, so the system's entropy is replaced too."""
    entropy = random.Random(f"entropy {seed}")
    plain_seed = random.Random.seed

    def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
        plain_seed(self, entropy.getrandbits(64) if a is None else a, version)

    replace_entropy(entropy.randbytes)
    random.Random.seed = seeded  # type: ignore[method-assign]
    vars(random)["seed"] = seeded.__get__(vars(random)["seed"].__self__)
    random.seed(seed)
    numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def derandomize_hypothesis(test: Any) -> None:
    """Overrides the test's own settings: the same examples each run, no deadline, and no shrinking."""
    function = getattr(test, "__func__", test)
    if own := getattr(function, HYPOTHESIS_SETTINGS, None):
        from hypothesis import HealthCheck, Phase, settings

        vars(function)[HYPOTHESIS_SETTINGS] = settings(
            own,
            derandomize=True,
            database=None,
            deadline=None,
            phases=[phase for phase in own.phases if phase in (Phase.explicit, Phase.generate)],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
