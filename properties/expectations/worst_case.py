"""The worst-case bound on rounding, which docs/tolerance.md explains."""

from dataclasses import dataclass

import numpy as np

from harness.properties.expectations.oracle_cache import OracleCache
from harness.spec import Capabilities, Case, Feature, Precision, Results
from harness.spec.ball import Ball
from harness.spec.formula import Balls


@dataclass(frozen=True)
class WorstCaseBound:
    """The Expectation that the oracle's own radii give."""

    oracle: OracleCache
    capabilities: Capabilities

    def truth(self, case: Case, precision: Precision | None = None) -> Balls:
        return self.oracle(case, precision or self.capabilities.precision(case.dtype))

    def rerun_bounds(self, case: Case, seen: Results) -> Balls:
        precision = self.capabilities.precision(case.dtype)
        truth = self.truth(case) if Feature.ORACLE in self.capabilities else {}
        balls = {}
        for key in self.capabilities.result_keys(case):
            value = self.capabilities.signature.filled(case, key, seen).astype(np.float64)
            if key in truth:
                radius = 2 * truth[key].radius  # both runs round
            else:  # no oracle, so a generous share of the largest value; these cases are at unit scale
                size = max(1.0, float(np.abs(value).max(where=np.isfinite(value), initial=0)))
                radius = np.full(value.shape, (1024 * precision.unit + 16 * precision.storage) * size)
            balls[key] = Ball(value, radius, precision)
        return balls

    def score_size(self, case: Case) -> float:
        if Feature.ORACLE not in self.capabilities:
            return 3.0
        scores = self.truth(case)["scores"].value
        return float(np.abs(scores).max(where=self.oracle.formula.readable(case), initial=0))
