"""One fuzz run, from a target to its report."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.installation import VERSION
from harness.engine.call_timer import CallTimer
from harness.engine.findings import findings_of
from harness.engine.large_cases import EXAMPLES_A_ROUND, LargeCases, precision_of
from harness.engine.reach import Reach
from harness.engine.references import ReferencePool
from harness.engine.runner import CaseSource, CheckOutcome, Runner, run_checks
from harness.fuzzing import races
from harness.fuzzing.adapting import adapted
from harness.fuzzing.ambiguity import both_causes, is_deliberate, require_a_fit
from harness.fuzzing.counterexample import Origin, save_counterexamples
from harness.fuzzing.not_tested import never_drawn
from harness.fuzzing.session import open_session, timer_for
from harness.fuzzing.target import Target
from harness.fuzzing.undeclared import undeclared_variants
from harness.fuzzing.user_reference import load_reference
from harness.mutants.catalogue import load_catalogue
from harness.properties.check import Check
from harness.properties.checks import values
from harness.properties.family import Family
from harness.properties.inputs.large_recipes import USUAL_POWER
from harness.reports.model import FAILING, UNCOUNTED, share_passed
from harness.reports.report import Report
from harness.reports.words import has_own_cause, sentence
from harness.sandbox.server import Server
from harness.spec import Capabilities, Feature

Progress = Callable[[int, int, str], None]  # checks done, checks in all, what just happened


@dataclass(frozen=True)
class FuzzSettings:
    """The options of `harness fuzz`."""

    strict: bool = False
    examples: int | None = None
    seconds: float | None = None
    seed: int | None = None
    device: str = "cpu"
    dtypes: Sequence[str] = ()
    save: Path | None = None
    max_length: int | None = None  # by default a little past 4,096, if the code can. With 0, no real sizes
    timeout: float | None = None  # of one call


def fuzz_target(
    target: Target,
    settings: FuzzSettings,
    progress: Progress = lambda *_: None,
    warm: Server | None = None,
    notify: Callable[[str], None] = lambda _: None,
) -> Report:
    """`notify` is told of a call that is taking long."""
    started, family = time.monotonic(), target.family
    seed = secrets.randbelow(10**9) if settings.seed is None else settings.seed
    if any(budget is not None and not budget > 0 for budget in (settings.examples, settings.seconds)):
        raise UsageError("`examples` and `seconds` must be more than 0.")
    if settings.max_length is not None and settings.max_length < 0:
        raise UsageError("`max_length` must be a length, or 0 to leave out real sizes.")
    timer = timer_for(settings.timeout, notify)
    with open_session(target, settings.device, warm, timer) as session:
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(import_module, "harness.engine.live_cases")  # while the worker imports the code
            if_there_is_time = meanwhile.submit(load_catalogue, family)
            spec = session.spec()
            if_there_is_time.cancel()
        checks = family.checks_for(spec, graded=False, large=settings.max_length != 0)
        progress(0, len(checks), f"seed {seed}")
        run = adapted(session, spec, settings.dtypes)
        own = load_reference(session, run.runner, spec, settings.max_length)
        runner = own.judging(run.runner) if own else run.runner
        reach = Reach(runner.subject, family.formula, runner.capabilities, settings.max_length)
        runner = replace(runner, subject=reach)
        remarks = require_a_fit(session, runner, spec) if target.spec else {}
        outcomes: list[CheckOutcome] = []
        for outcome in run_checks(
            runner, checks, _cases(family, reach, checks, outcomes, settings, seed, timer)
        ):
            outcomes.append(outcome)
            progress(len(outcomes), len(checks), f"{outcome.check.id}: {outcome.status}")
        reach.searching = False
        run.claim_fault(outcomes)
        reruns = _rerun(family, runner, outcomes, settings)
        small = [outcome for outcome in outcomes if not outcome.check.inputs.large]
        if own:
            own.stop_searching()
        else:  # a mistake in a binding would mislead its reference too
            slips = both_causes(session, runner, spec, small) if target.spec else {}
            remarks |= slips or undeclared_variants(family, runner, small)
        went_wrong = any(outcome.went_wrong for outcome in outcomes)  # or hundreds of mutants need no reading
        with (
            ReferencePool(load_catalogue(family), session.server)
            if went_wrong
            else nullcontext() as references
        ):
            name_more = partial(own.pitfalls, references) if own and references else None
            findings = findings_of(
                runner, references, outcomes, session.locate, session.worker.close, name_more
            )
    for result in findings.checks:
        if result.id in remarks and has_own_cause(result):
            result.message = f"{sentence(result.message)} {remarks[result.id]}"
    failing = (*FAILING, "hazard") if settings.strict else FAILING
    report = Report(
        command="fuzz",
        passed=not any(result.status in failing for result in findings.checks),
        score=share_passed(findings.checks, failing),
        checks=findings.checks,
        diagnosis=findings.diagnosis,
        subject=target.shown,
        family=family.name,
        flavour=session.framework.name,
        version=VERSION,
        seed=seed,
        strict=settings.strict,
        worst_error=round(max(outcome.worst for outcome in outcomes), 3),
        notes=list(run.notes(outcomes)),
        laws_only=not any(map(_judged_the_formula, outcomes)),
        waived=family.waived_by(spec),
        not_tested=[
            *run.not_tested,
            *never_drawn(runner.capabilities.options, {each for o in outcomes for each in +o.drawn}),
            *reruns,
            *reach.not_tested(),
            *_lengths_not_tested(family, runner.capabilities, outcomes),
        ],
        precision=precision_of(outcomes),
    )
    if own:
        report.notes += own.notes()
        report.not_tested += own.not_tested()
    if not report.passed and not spec.contract and not target.spec and not any(map(_crashed, outcomes)):
        report.notes.append(
            f"With no binding, the code was called as {json.dumps(spec.binding.call)}, on all that this "
            "convention allows. If it is meant to take less, such as T = S or boolean masks only, say so "
            f"in a binding: `harness bind {target.shown} --family {family.name}` drafts one."
        )
    if settings.save:
        origin = Origin(
            target.absolute, device=settings.device, reference=own.session.target.absolute if own else None
        )
        save_counterexamples(settings.save, report, findings.counterexamples, origin)
    report.seconds = round(time.monotonic() - started, 2)
    return report


def _cases(
    family: Family,
    reach: Reach,
    checks: Sequence[Check],
    outcomes: Sequence[CheckOutcome],
    settings: FuzzSettings,
    seed: int,
    timer: CallTimer,
) -> CaseSource:
    """Real sizes get a third of any `seconds`."""
    from harness.engine.live_cases import LiveCases

    capabilities, seconds = reach.capabilities, settings.seconds
    small = [check for check in checks if not check.inputs.large]
    count = sum(check.inputs.large and not check.why_skipped(capabilities) for check in checks)
    each = seconds / 3 / count if seconds and count else None
    large = LargeCases(reach, outcomes, seed, settings.examples, each, timer, settings.device != "cpu")
    seconds = seconds * 2 / 3 if seconds and count else seconds
    live = LiveCases(
        family, capabilities.up_to(settings.max_length), small, seed, settings.examples, seconds, timer
    )
    return lambda check, attempt: (large if check.inputs.large else live)(check, attempt)


def _rerun(family: Family, runner: Runner, outcomes: list[CheckOutcome], settings: FuzzSettings) -> list[str]:
    """Seeks races, if the run has real sizes. Says what is not tested if the code was too slow for that."""
    if not family.large_checks or settings.max_length == 0:
        return []
    wanted = races.RUNS * (settings.examples or EXAMPLES_A_ROUND) // EXAMPLES_A_ROUND
    seconds = settings.seconds / 10 if settings.seconds else races.SECONDS
    capabilities = runner.capabilities.up_to(settings.max_length)
    runs = races.seek_races(runner, family.builder, capabilities, outcomes, wanted, seconds)
    is_cut_short = 0 < runs < wanted / 2 and not any(o.status in FAILING for o in outcomes)
    return [f"rare races (there was time for only {runs} runs of one input)"] * is_cut_short


def _lengths_not_tested(
    family: Family, capabilities: Capabilities, outcomes: Sequence[CheckOutcome]
) -> Iterator[str]:
    large = [outcome for outcome in outcomes if outcome.check.inputs.large]
    if family.large_checks and not large:
        yield "real sizes (the run leaves them out)"
    longest, why = max(outcome.longest for outcome in outcomes), "none was drawn"
    if large and longest in capabilities.options.get("max_positions", ()):
        why = f"not tested beyond {longest}, which is the option `max_positions`"
    elif longest > USUAL_POWER:
        why += "; --max-length sets this"
    yield f"sequences longer than {longest} ({why})"


def _judged_the_formula(outcome: CheckOutcome) -> bool:
    compares = outcome.check.id == values.formula.id or Feature.ORACLE in outcome.check.needs
    return compares and outcome.status not in UNCOUNTED


def _crashed(outcome: CheckOutcome) -> bool:
    """By accident, and not by refusing. That is a bug, which a narrower binding would only hide."""
    error = outcome.violation.error if outcome.failures else None
    return outcome.status in FAILING and bool(outcome.ended or (error and not is_deliberate(error)))
