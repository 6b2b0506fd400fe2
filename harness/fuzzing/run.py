"""One fuzz run, from a target to its report."""

import json
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from harness import __version__
from harness.base.errors import UsageError
from harness.engine.findings import findings_of
from harness.engine.references import ReferencePool
from harness.engine.runner import run_checks
from harness.families.family import Family
from harness.fuzzing.ambiguity import both_causes, require_a_fit
from harness.fuzzing.counterexample import Origin, save_counterexamples
from harness.fuzzing.session import open_session
from harness.fuzzing.target import Target
from harness.properties.capabilities import Capabilities
from harness.properties.check import Check
from harness.reports.model import FAILING, Report, share_passed
from harness.reports.words import has_own_cause, sentence
from harness.sandbox.server import Server
from harness.spec.precision import JUDGED_AS

Progress = Callable[[int, int, str], None]  # checks done, checks in all, what just happened


@dataclass(frozen=True)
class FuzzSettings:
    strict: bool = False
    examples: int | None = None
    seconds: float | None = None
    seed: int | None = None
    device: str = "cpu"
    dtypes: Sequence[str] = ()
    save: Path | None = None


def fuzzed(family: Family) -> list[Check]:
    return [law for law in family.checks if law.fuzzing != "off"]


def fuzz_target(
    target: Target, settings: FuzzSettings, progress: Progress = lambda *_: None, warm: Server | None = None
) -> Report:
    started, family = time.monotonic(), target.family
    seed = secrets.randbelow(10**9) if settings.seed is None else settings.seed
    if any(budget is not None and not budget > 0 for budget in (settings.examples, settings.seconds)):
        raise UsageError("`examples` and `seconds` must be more than 0.")
    with open_session(target, settings.device, warm) as session:
        with ThreadPoolExecutor(1) as meanwhile:
            meanwhile.submit(import_module, "hypothesis.extra.numpy")  # while the worker imports the code
            binding, course = session.binding()
        from harness.engine.live_cases import LiveCases

        runner = session.runner(binding, course, settings.dtypes)
        laws = [law for law in fuzzed(family) if course or "course" not in law.needs]
        progress(0, len(laws), f"seed {seed}")
        remarks = require_a_fit(session, runner) if target.binding else {}
        outcomes = []
        for outcome in run_checks(
            runner, laws, LiveCases(runner, laws, seed, settings.examples, settings.seconds)
        ):
            outcomes.append(outcome)
            progress(len(outcomes), len(laws), f"{outcome.law.id}: {outcome.status}")
        remarks |= both_causes(session, runner, binding, outcomes) if target.binding else {}
        with ReferencePool(family, family.catalogue(), session.server) as references:
            findings = findings_of(runner, references, outcomes, session.locate, session.host.close)
    for check in findings.checks:
        if check.id in remarks and has_own_cause(check):
            check.message = f"{sentence(check.message)} {remarks[check.id]}"
        elif check.status == "crashed" and check.example and not course and not check.hint:
            check.hint = (
                'If the code only takes some sizes, say so in its binding: sizes = { S = "min(S, 512)" }.'
            )
    failing = (*FAILING, "hazard") if settings.strict else FAILING
    report = Report(
        command="fuzz",
        passed=not any(check.status in failing for check in findings.checks),
        score=share_passed(findings.checks, failing),
        checks=findings.checks,
        diagnosis=findings.diagnosis,
        subject=target.shown,
        family=family.name,
        flavour=binding.framework or "",
        version=__version__,
        seed=seed,
        strict=settings.strict,
        worst_error=round(max(outcome.worst for outcome in outcomes), 3),
        not_tested=[
            *_not_tested(family, runner.capabilities, course),
            f"sequences longer than {max(outcome.longest for outcome in outcomes)} (none was drawn)",
        ],
    )
    if not report.passed and not course and not target.binding:
        report.notes.append(
            f"With no binding, the code was called as {json.dumps(binding.call)}, on all that this "
            "convention allows. If it is meant to take less, such as T = S or boolean masks only, say so "
            f"in a binding: `harness bind {target.shown} --family {family.name}` drafts one."
        )
    if settings.save:
        save_counterexamples(
            settings.save, report, findings.counterexamples, Origin(target.absolute, device=settings.device)
        )
    report.seconds = round(time.monotonic() - started, 2)
    return report


def _not_tested(family: Family, capabilities: Capabilities, course: bool) -> Iterator[str]:
    signature, source = family.theory.signature, "the contract" if course else "the binding"
    if missing := [dtype for dtype in JUDGED_AS if dtype not in capabilities.dtypes]:
        reason = (
            "the run is limited to the others"
            if "torch" in capabilities
            else "only torch is swept through every dtype"
        )
        yield f"{', '.join(missing)} ({reason})"
    for name, choices in signature.options.items():
        if len(capabilities.options[name]) == 1 < len(choices):
            yield f"{name} other than {capabilities.options[name][0]} (the code is not passed that option)"
    if absent := [
        n
        for n in (*signature.inputs, *signature.constants)
        if n not in capabilities and not course and n in (*signature.optional, "pair_mask", "bias")
    ]:
        yield f"{', '.join(absent)} (the code takes no such argument)"
    if "mask" in capabilities and "holes" not in capabilities:
        yield "masks with holes or left padding (the code takes lengths)"
    if capabilities.fixed:
        fixed = ", ".join(f"{axis} = {value}" for axis, value in capabilities.fixed.items())
        yield f"sizes other than {fixed} ({source} fixes them)"
