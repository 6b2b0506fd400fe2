"""Keeps the results on which right code disagrees out of every comparison."""

from dataclasses import dataclass, replace

import numpy as np

from harness.calling.subject import ONE_CALL, Observation, Request, Subject
from harness.properties.expectations import Expectation
from harness.properties.padded_queries import RealQueriesOnly
from harness.spec import Capabilities, Case
from harness.spec.blocks.log_sum_exp import EMPTY_LSE, LSE, UNJUDGED
from harness.spec.formula import Formula


def as_judged(subject: Subject, formula: Formula, capabilities: Capabilities, expect: Expectation) -> Subject:
    if isinstance(subject, RealQueriesOnly | WithoutEmptyLse):
        return subject
    if LSE in capabilities.outputs:
        subject = WithoutEmptyLse(subject, formula)
    is_whole = capabilities.demands.padded_queries
    return subject if is_whole else RealQueriesOnly(subject, formula, capabilities, expect)


@dataclass(frozen=True)
class WithoutEmptyLse:
    """Feeds an empty row's lse no gradient, and shows 0 there unless the binding says what it holds."""

    subject: Subject
    formula: Formula

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        if (reads := self.formula.readable(case).any(-1)).all():
            return self.subject.run(case, request)
        if LSE in case.upstream:
            case = replace(case, upstream={**case.upstream, LSE: case.upstream[LSE] * reads})
        seen = self.subject.run(case, request)
        peaks = {key: peak for key, peak in seen.peaks.items() if key != LSE}
        if LSE not in seen.results or case.option(EMPTY_LSE) != UNJUDGED:
            return replace(seen, peaks=peaks)
        return replace(
            seen, results={**seen.results, LSE: np.where(reads, seen.results[LSE], 0)}, peaks=peaks
        )
