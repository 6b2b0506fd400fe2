"""Runs a saved counterexample on the code as it is now."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import __version__
from harness.base.errors import UsageError, nearest
from harness.engine.causes import Locate
from harness.engine.findings import findings_of
from harness.engine.remote_subject import SubjectWorker
from harness.engine.runner import REPEATS, Runner, run_checks
from harness.families import load_family
from harness.families.family import Family
from harness.fuzzing.counterexample import Counterexample
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader, locate_in
from harness.grading.intake.submission import open_submission
from harness.properties.expectations.oracle_cache import OracleCache
from harness.reports.model import Report
from harness.spec.case import UPSTREAM, Case

_Loaded = tuple[Runner, Locate]


def replay_on(saved: Counterexample, target: str) -> Report:
    """The report passes if the counterexample is fixed. A hazard that is still there is not."""
    family = load_family(saved.family)
    laws = {law.id: law for law in family.checks}
    if saved.check not in laws:
        raise UsageError(f"`{family.name}` has no check `{saved.check}`. {nearest(saved.check, laws)}")
    with (_graded if saved.graded else _fuzzed)(saved, target, family) as (runner, locate):
        case = _case_for(saved, runner)
        outcomes = list(
            run_checks(
                runner, [laws[saved.check]], lambda _, attempt: [attempt(case) for _ in range(REPEATS)]
            )
        )
        if outcomes[0].status in ("skipped", "inconclusive"):
            raise UsageError(f"This counterexample cannot be judged on {target}: {outcomes[0].reason}.")
        findings = findings_of(runner, None, outcomes, locate)
    fixed = outcomes[0].status == "passed"
    return Report(
        command="replay",
        passed=fixed,
        score=float(fixed),
        checks=findings.checks,
        subject=Path(target).name,
        family=family.name,
        flavour=saved.flavour,
        version=__version__,
        strict=True,
    )


@contextmanager
def _fuzzed(saved: Counterexample, target: str, family: Family) -> Iterator[_Loaded]:
    with open_session(read_target(target, family.name), saved.device) as session:
        binding, course = session.binding()
        runner = session.runner(binding, course)
        if saved.dtype not in runner.capabilities.dtypes:
            runner = session.runner(binding, course, [*runner.capabilities.dtypes, saved.dtype])
        yield runner, session.locate


@contextmanager
def _graded(saved: Counterexample, target: str, family: Family) -> Iterator[_Loaded]:
    assignment = Assignment(family=family.name)
    with Grader(assignment, "code", saved.ref_deps) as grader:
        assert family.course
        with (
            open_submission(Path(target), family.course.layout) as submission,
            SubjectWorker(grader.server, assignment.limits, [submission.root]) as host,
        ):
            if not submission.entry:
                raise UsageError(submission.problem)
            subject, capabilities = (
                host.subject(grader.code_of(submission)),
                family.reference_capabilities(submission.flavour),
            )
            runner = Runner(family.theory, capabilities, subject, OracleCache(family.theory), grading=True)
            yield runner, partial(locate_in, submission)


def _case_for(saved: Counterexample, runner: Runner) -> Case:
    signature, capabilities = runner.theory.signature, runner.capabilities
    try:
        case = saved.case()
        fits = capabilities.resolve(signature, case.sizes) == case.sizes
        for name, array in case.arrays.items():
            shape = signature.shape(name, case.sizes)
            fits &= all(have in (want, 1) for have, want in zip(array.shape, shape, strict=True))
    except (KeyError, ValueError):
        raise UsageError(
            "The counterexample is damaged: its arrays do not have its sizes. Fuzz again."
        ) from None
    needed = [
        *capabilities.differentiable,
        *(UPSTREAM + name for name in capabilities.outputs if case.wants_gradients),
    ]
    extra = [
        name for name in case.arrays if name in (*signature.optional, "mask") and name not in capabilities
    ]
    fits &= all(case.options.get(name) in values for name, values in capabilities.options.items())
    if not fits or extra or any(name not in case.arrays for name in needed):
        raise UsageError(
            "The counterexample no longer fits the binding's sizes, options or arrays. Fuzz again."
        )
    return case
