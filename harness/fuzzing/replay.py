"""Runs a saved counterexample on the code as it is now."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from harness.base.errors import UsageError, nearest
from harness.base.installation import VERSION
from harness.engine.causes import Locate
from harness.engine.findings import findings_of
from harness.engine.runner import Runner, repeats_of, run_checks
from harness.fuzzing.adapting import adapted
from harness.fuzzing.counterexample import Counterexample
from harness.fuzzing.session import open_session, timer_for
from harness.fuzzing.target import read_target
from harness.fuzzing.user_reference import load_reference
from harness.fuzzing.window_convention import with_window_alone
from harness.grading.assignment import Assignment, load_assignment
from harness.grading.code.grading import locate_in
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.properties.check import Check
from harness.properties.checks.declared import DECLARED
from harness.properties.families import load_family
from harness.properties.family import Family
from harness.properties.inputs.large_cases import REGIMES, build_large
from harness.properties.inputs.large_recipes import large_options
from harness.reports.report import Report
from harness.spec import MASK, Case, Scalar
from harness.spec.large_case import LargeRecipe

LONGEST_REPLAY = 600.0  # seconds for one call of a large case
_NO_LONGER_FITS = "The counterexample no longer fits the binding's sizes, options or arrays. Fuzz again."
_Loaded = tuple[Runner, Locate, Sequence[Check]]


def replay_on(saved: Counterexample, target: str, timeout: float | None = None) -> Report:
    """The report passes if the counterexample is fixed. A hazard that is still there is not."""
    family = load_family(saved.family)
    checks = {check.id: check for check in (*family.checks, *DECLARED, *family.large_checks)}
    if saved.check not in checks:
        raise UsageError(f"`{family.name}` has no check `{saved.check}`. {nearest(saved.check, checks)}")
    with (_graded if saved.graded else partial(_fuzzed, timeout=timeout))(saved, target, family) as (
        runner,
        locate,
        own,
    ):
        case = _large_case_for(saved.recipe, runner) if saved.recipe else _case_for(saved, runner)
        if (check := next((each for each in own if each.id == saved.check), None)) is None:
            raise UsageError(f"The binding {target} waives `{saved.check}`, or no longer asks for it.")
        repeated = [case] * repeats_of(case)
        outcomes = list(run_checks(runner, [check], lambda _, attempt: list(map(attempt, repeated))))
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
        version=VERSION,
        strict=True,
    )


@contextmanager
def _fuzzed(saved: Counterexample, target: str, family: Family, timeout: float | None) -> Iterator[_Loaded]:
    found = read_target(target, family.name, saved.reference)
    with open_session(found, saved.device, timer=timer_for(timeout)) as session:
        runner = session.runner(spec := session.spec())
        if saved.dtype not in runner.capabilities.dtypes:
            runner = session.runner(spec, [*runner.capabilities.dtypes, saved.dtype])
        shown = adapted(session, spec, runner.capabilities.dtypes).runner.capabilities
        demands = replace(runner.capabilities.demands, constant=shown.demands.constant)
        runner = session.runner(
            spec, capabilities=replace(runner.capabilities, tf32=shown.tf32, demands=demands)
        )
        runner, _ = with_window_alone(family, runner, spec)
        if own := load_reference(session, runner, spec):
            runner = own.judging(runner)
        yield runner, session.locate, found.family.checks_for(spec, graded=False, large=True)


@contextmanager
def _graded(saved: Counterexample, target: str, family: Family) -> Iterator[_Loaded]:
    assignment = load_assignment(saved.assignment) if saved.assignment else Assignment(family=family.name)
    part = assignment.folder.part(saved.part) if saved.part else assignment.folder.parts[0]
    with (
        Grader(GradingSettings(assignment, "code", saved.ref_deps)) as grader,
        grader.open(Path(target), part) as submission,
        grader.code[part].running(submission) as (runner, _),
    ):
        if not submission.entry:
            raise UsageError(submission.problem)
        yield runner, partial(locate_in, submission), family.checks


def _case_for(saved: Counterexample, runner: Runner) -> Case:
    signature, capabilities = runner.formula.signature, runner.capabilities
    try:
        case = saved.case()
        fits = capabilities.resolve(case.sizes) == case.sizes
        for name, array in (*case.arrays.items(), *case.upstream.items()):
            shape = signature.shape(name, case.sizes)
            fits &= all(have in (want, 1) for have, want in zip(array.shape, shape, strict=True))
    except (KeyError, ValueError):
        raise UsageError(
            "The counterexample is damaged: its arrays do not have its sizes. Fuzz again."
        ) from None
    missing = set(capabilities.differentiable) - case.arrays.keys()
    missing |= set(capabilities.fed) - case.upstream.keys() if case.upstream else set()
    extra = case.arrays.keys() & {*signature.optional, MASK} - capabilities.arrays
    if not fits or not _has_options(runner, case.options) or extra or missing:
        raise UsageError(_NO_LONGER_FITS)
    return case


def _large_case_for(recipe: LargeRecipe, runner: Runner) -> Case:
    formula, capabilities = runner.formula, runner.capabilities
    if recipe.sizes.keys() != formula.signature.roles.keys() or recipe.regime not in REGIMES:
        raise UsageError("The counterexample is damaged: its recipe is not one of this family. Fuzz again.")
    fits = capabilities.resolve(recipe.sizes).items() >= recipe.sizes.items()
    if not fits or not _has_options(runner, recipe.options):
        raise UsageError(_NO_LONGER_FITS)
    return replace(build_large(formula, capabilities, recipe), seconds=LONGEST_REPLAY)


def _has_options(runner: Runner, options: Mapping[str, Scalar]) -> bool:
    large = large_options(runner.formula, runner.capabilities.with_any_length())
    # Where the binding leaves these open, a case has whatever suits its positions.
    fitted = {"max_positions", "offset"} & runner.capabilities.with_any_length().open_options
    return all(
        options.get(n) in (*values, *large[n]) or (n in fitted and isinstance(options.get(n), int))
        for n, values in runner.capabilities.options.items()
    )
