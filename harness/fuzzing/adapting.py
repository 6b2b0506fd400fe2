"""Fits a run to what the code shows in a few first calls, and tells the reader what that changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from harness.calling.call_spec import CallSpec
from harness.engine.runner import CheckOutcome, Runner
from harness.fuzzing import tf32
from harness.fuzzing.lse_gradient import with_constant_lse
from harness.fuzzing.not_tested import not_tested
from harness.fuzzing.refused_inputs import RefusalSurvey
from harness.fuzzing.session import Session
from harness.fuzzing.window_convention import with_window_alone
from harness.properties.checks.state import deterministic


@dataclass(frozen=True)
class AdaptedRun:
    """A runner that leaves out what the code refuses, and allows for TF32 if the code uses it."""

    session: Session
    runner: Runner
    not_tested: list[str]

    def claim_fault(self, outcomes: Sequence[CheckOutcome]) -> None:
        """A device fault in a call outside the checks fails the first, unless a check has met one too."""
        if (fault := self.session.worker.device_fault) and not any(outcome.ended for outcome in outcomes):
            outcomes[0].status, outcomes[0].ended = "crashed", fault

    def notes(self, outcomes: Sequence[CheckOutcome]) -> Iterator[str]:
        worker = self.session.worker
        if self.runner.capabilities.tf32:
            yield tf32.NOTE
        if worker.timer and worker.timer.compilations:
            yield (
                "The code is slow at each new shape, as if it compiled. So sizes were reused and checks cut "
                f"short: {len(worker.timer.sizes_tried)} sets of sizes were tried."
            )
        if any(o.check.id == deterministic.id and o.status == "passed" and o.worst for o in outcomes):
            yield "Results differ between runs, but only as a sum in another order does. That is right code."
        if worker.unwritten and any(map(_shows_nan, outcomes)):
            names = " and ".join(f"`{name}`" for name in sorted(worker.unwritten))
            yield (
                f"While the code ran, {names} gave it arrays full of NaN. A NaN below may come from memory "
                "that nobody wrote, which often holds zeros in other runs."
            )


def adapted(session: Session, spec: CallSpec, dtypes: Sequence[str] = ()) -> AdaptedRun:
    """A contract says what the code must take, and in what precision."""
    runner, family = session.runner(spec, dtypes), session.target.family
    declared, refused = runner.capabilities, []
    if not spec.contract:
        survey = RefusalSurvey(runner.subject, family.builder, declared)
        survey.run()
        capabilities, refused = survey.capabilities, survey.not_tested
        capabilities = with_constant_lse(runner.subject, family.builder, capabilities)
        if tf32.uses_tf32(runner.subject, family.builder, capabilities):
            capabilities = replace(capabilities, tf32=True)
        if capabilities is not declared:
            runner = session.runner(spec, capabilities=capabilities)
    runner, conventions = with_window_alone(family, runner, spec)
    by_the_binding = not_tested(replace(runner.capabilities, fixed=declared.fixed, dtypes=declared.dtypes))
    return AdaptedRun(session, runner, [*refused, *by_the_binding, *conventions])


def _shows_nan(outcome: CheckOutcome) -> bool:
    got = outcome.violation.got if outcome.failures else None
    return got is not None and bool(np.isnan(got).any())
