"""Leaves the results at padded queries out of every comparison, for a binding that does not judge them."""

from dataclasses import dataclass, replace

import numpy as np

from harness.calling.subject import ONE_CALL, Forward, Method, Observation, Request, Subject
from harness.properties.expectations import Expectation
from harness.spec import BATCH, MASK, QUERIES, SOURCE, WEIGHTS, Array, Capabilities, Case, Feature
from harness.spec.formula import Formula


def _unjudged(capabilities: Capabilities, case: Case, name: str) -> Array | None:
    """Where a result belongs to a padded query. A query is padded only where the queries are the source."""
    axes = capabilities.signature.axes(name)
    if capabilities.demands.padded_queries or MASK not in case.arrays or QUERIES not in axes:
        return None
    if QUERIES not in capabilities.tied_to(SOURCE) or case.arrays[MASK].all():
        return None
    return capabilities.signature.spread(~case.arrays[MASK], (BATCH, QUERIES), axes)


def fed_at_real_queries(capabilities: Capabilities, case: Case) -> Case:
    """No gradient is fed into a result that is not judged, as none is by a loss that ignores padding."""
    places = {name: _unjudged(capabilities, case, name) for name in case.upstream}
    fed = {name: np.where(at, 0.0, case.upstream[name]) for name, at in places.items() if at is not None}
    return replace(case, upstream={**case.upstream, **fed}) if fed else case


@dataclass(frozen=True)
class RealQueriesOnly:
    """Shows a subject's results at real queries, and at padded ones results to which no check objects."""

    subject: Subject
    formula: Formula
    capabilities: Capabilities
    expectation: Expectation

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        seen = self.subject.run(case, request)
        results = dict(seen.results)
        for name in self.capabilities.outputs if isinstance(request, Forward | Method) else ():
            if name in results and (at := _unjudged(self.capabilities, case, name)) is not None:
                results[name] = np.where(at, self._filler(case, name), results[name])
        return replace(seen, results=results)

    def _filler(self, case: Case, name: str) -> Array:
        if Feature.ORACLE in self.capabilities:
            return np.nan_to_num(self.expectation.truth(case)[name].value)
        if name != WEIGHTS:
            return np.zeros(())
        readable = self.formula.readable(case)
        even: Array = readable / np.maximum(1, readable.sum(-1, keepdims=True))
        return even
