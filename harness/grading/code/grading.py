"""Grades one part of a submission's code."""

import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from harness.base.errors import HarnessError
from harness.calling.call_spec import CallSpec
from harness.calling.loading import CodeLocation
from harness.calling.messages import Load
from harness.calling.subject import CodeError
from harness.engine.causes import Locate
from harness.engine.findings import Findings, describe_event, findings_of
from harness.engine.references import ReferencePool
from harness.engine.remote_subject import RemoteSubject, SubjectWorker
from harness.engine.runner import CheckOutcome, Runner
from harness.grading.assignment import Assignment
from harness.grading.cases import frozen_cases
from harness.grading.code.attending import computes_something, is_attention
from harness.grading.code.own_pitfalls import OwnPitfalls
from harness.grading.code.parameter_map import adapted_spec, how_adapted
from harness.grading.code.scoring import causes_of, grades_the_outputs, no_attention, scored
from harness.grading.intake.submission import Submission, open_submission, restoring
from harness.grading.part import Part
from harness.grading.solution import Sources
from harness.mutants.catalogue import Catalogue
from harness.properties.context import Rules
from harness.properties.fault_stages import OUTPUTS
from harness.reports.model import Cause, CheckResult, CodeResult, Location
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.server import Server

StandIns = tuple[tuple[str, str], ...]  # as in a CodeLocation
IMPORT_CLAIM = "The module can be imported."


@dataclass
class PartGrade:
    """How one part of a submission's code fared."""

    code: CodeResult
    findings: Findings
    notes: list[str] = field(default_factory=list)
    stand_ins: list[str] = field(default_factory=list)


class CodeGrader:
    """Runs one part's checks on one submission after another. Right code needs no catalogue."""

    def __init__(self, assignment: Assignment, part: Part, server: Server, ref_deps: bool) -> None:
        self._assignment, self.part, self._server, self._ref_deps = assignment, part, server, ref_deps
        self.corpus = frozen_cases(part, assignment.seed)
        self.checks = [check for check in part.checks if assignment.checks.get(check.id, 1)]

    @cached_property
    def catalogue(self) -> Catalogue:
        return self._assignment.catalogue(self.part)

    @cached_property
    def _own(self) -> OwnPitfalls:
        return OwnPitfalls(self._assignment, self.part, self.catalogue, self.running_solution)

    @contextmanager
    def running(
        self, submission: Submission, stand_ins: StandIns = ()
    ) -> Iterator[tuple[Runner, RemoteSubject]]:
        """The submission's code, in a confined worker. It may write beside its own files."""
        path, part = tuple(map(str, submission.import_roots)), self.part
        start_in = str(submission.start_in or "")
        location = CodeLocation(
            submission.module_name,
            path=path,
            bundled_first=self._ref_deps,
            start_in=start_in,
            stand_ins=stand_ins,
        )
        load = Load(location, submission.flavour, part.spec, part.family.subject_class_for(part.spec), True)
        capabilities = part.capabilities(submission.flavour)
        with (
            restoring(submission),
            SubjectWorker(self._server, self._assignment.worker_limits, writable=[submission.root]) as worker,
        ):
            subject = worker.subject(load)
            yield Runner.bounded(self.corpus.oracle, capabilities, subject, part.rules), subject

    @contextmanager
    def running_solution(self, changes: Sources) -> Iterator[tuple[Runner, RemoteSubject]]:
        """The solution with these files changed, in a worker of its own."""
        solution = self._assignment.folder.solution
        assert solution
        with (
            solution.saved(changes) as folder,
            open_submission(folder, self.part.layout, self.part.flavour) as copy,
            self.running(copy) as running,
        ):
            yield running

    def grade(self, submission: Submission, stand_ins: StandIns = ()) -> PartGrade:
        locate = partial(locate_in, submission)
        causes: list[Cause] = []
        notes: list[str] = []
        stopped: CodeError | WorkerEnded | None
        with self.running(submission, stand_ins) as (runner, subject):
            try:
                stopped = subject.load() if submission.entry else CodeError("returned", submission.problem)
            except WorkerEnded as ended:
                stopped = ended
            if stopped:
                findings = self._nothing_ran(runner, stopped, locate)
                fatal: Cause | None = Cause(
                    "import", "the module cannot be imported", "import", deduction=1.0
                )
            else:
                findings, causes, fatal = self._run_checks(runner, subject, locate, notes)
        for result in findings.checks:
            result.weight = self._assignment.checks.get(result.id, 1.0)
        code = scored(findings.checks, causes, self._assignment, fatal)
        if not stopped:
            self._add_lines(submission, subject.code.spec, code.causes, findings)
        return PartGrade(code, findings, notes)

    def _add_lines(
        self, submission: Submission, spec: CallSpec, causes: list[Cause], findings: Findings
    ) -> None:
        checks = {check.id: check for check in findings.checks}
        named = [each.id for each in findings.diagnosis]
        for cause in (each for each in causes if each.check):
            from harness.grading.code.lines import lines_at_fault  # right code need not wait for it

            pitfall = self._own.catalogue[cause.id] if cause.id in named else None
            cause.lines = lines_at_fault(submission, spec, cause, pitfall, checks[cause.check])

    def _run_checks(
        self, runner: Runner, subject: RemoteSubject, locate: Locate, notes: list[str]
    ) -> tuple[Findings, list[Cause], Cause | None]:
        """The findings, their causes, and the one that leaves no credit, if there is one."""
        outcomes, contract = self.corpus.run_checks(runner, self.checks), subject.code.spec
        # Most right code has a hazard, and looking for its name would cost more than the grade.
        to_name = [o for o in outcomes if o.went_wrong and (o.status != "hazard" or contract.contract)]
        if not to_name and not _may_not_attend(outcomes):
            return findings_of(runner, None, outcomes, locate), [], None
        # A parameter that cannot be found is an error of this kind.
        misfit = any(v.error and v.error.kind == "returned" for each in outcomes for _, v in each.failures)
        spec = adapted_spec(subject, contract) if misfit and contract.contract else contract
        adapted = runner if spec is contract else self._runner_for(spec, subject, runner.rules)
        rerun = spec is not contract and spec.has_oracle and self._assignment.scoring_rule == "causes"
        if rerun:
            runner, outcomes = adapted, self.corpus.run_checks(adapted, self.checks)
            notes.append(how_adapted(contract, spec))
        computes = not _may_not_attend(outcomes) or self._attends(adapted, spec, outcomes)
        findings = self._diagnosed(runner, subject, outcomes, locate, name_pitfalls=computes)
        if rerun:
            # A replay calls the code by the contract, and so can only construct it.
            findings.counterexamples = {n: c for n, c in findings.counterexamples.items() if not c.arrays}
        causes = causes_of(outcomes, self._own.catalogue, self._assignment)
        return findings, causes, None if computes else no_attention(outcomes, is_attention(runner.formula))

    def _runner_for(self, spec: CallSpec, subject: RemoteSubject, rules: Rules) -> Runner:
        capabilities = self.part.capabilities(subject.code.framework, spec)
        same_code = subject.worker.subject(replace(subject.code, spec=spec))
        return Runner.bounded(self.corpus.oracle, capabilities, same_code, rules)

    def _diagnosed(
        self,
        runner: Runner,
        subject: RemoteSubject,
        outcomes: Sequence[CheckOutcome],
        locate: Locate,
        name_pitfalls: bool,
    ) -> Findings:
        catalogue = self.catalogue
        absent = subject.code.spec.parameters.keys() - runner.capabilities.arrays
        with ReferencePool(catalogue, self._server, absent) as references:
            if self._assignment.folder.uses_references:  # else the solution has passed on these cases
                _rule_out_our_fault(runner, references, runner.capabilities.framework, outcomes)
            pool = references if name_pitfalls else None
            findings = findings_of(runner, pool, outcomes, locate, subject.worker.close, self._own.named)
        for pitfall in findings.diagnosis:
            pitfall.private = self._own.is_private(pitfall.id)
        return findings

    def _attends(self, runner: Runner, spec: CallSpec, outcomes: Sequence[CheckOutcome]) -> bool:
        ran = [case for outcome in outcomes if outcome.check.id == "shapes" for case in outcome.passes]
        if not ran and any(outcome.ended for outcome in outcomes if grades_the_outputs(outcome.check.id)):
            return False  # another call would only hang or die again
        stages = (stage for stage in self.part.family.stages if stage.name == OUTPUTS.name)
        cases = [case for stage in stages for case in stage.cases(runner.capabilities)]
        try:
            return computes_something(runner, spec, cases + ran)
        except WorkerEnded:
            return bool(ran)  # it cannot be told, and the checks that were not made are charged for

    def _nothing_ran(self, runner: Runner, event: CodeError | WorkerEnded, locate: Locate) -> Findings:
        timed_out = isinstance(event, WorkerEnded) and event.kind == "timeout"
        first = CheckResult("import", "timeout" if timed_out else "crashed", 1, "", IMPORT_CLAIM)
        describe_event(first, event, locate)
        results = [first]
        for check in self.checks:
            reason = check.why_skipped(runner.capabilities)
            message = reason or "the module could not be imported"
            results.append(CheckResult(check.id, "skipped", 0, message, check.claim))
            if not reason:
                results[-1].status, results[-1].blocked_by = "blocked", first.id
        return Findings(results)


def _may_not_attend(outcomes: Sequence[CheckOutcome]) -> bool:
    """An assignment that leaves out every check of the main call does not ask for attention."""
    asked = {outcome.check.id: outcome.status for outcome in outcomes if grades_the_outputs(outcome.check.id)}
    return bool(asked) and asked.get("formula") != "passed"


def _rule_out_our_fault(
    runner: Runner, references: ReferencePool, flavour: str, outcomes: Sequence[CheckOutcome]
) -> None:
    """No one is accused on a case that our own reference fails."""
    for outcome in (o for o in outcomes if o.failures and o.status in ("failed", "crashed")):
        ours, check = runner.of(references[references.family.references[flavour]]), outcome.check
        try:
            violation = ours.violation(check, outcome.failures[0][0])
        except WorkerEnded as ended:
            raise HarnessError(f"In the check `{check.id}`, the {flavour} reference {ended}.") from None
        if violation:
            raise HarnessError(f"The {flavour} reference fails the check `{check.id}`: {violation.message}")


def locate_in(submission: Submission, stack: Sequence[tuple[str, int, str]]) -> Location | None:
    """The innermost line of the student's own."""
    for file, line, _ in reversed(stack):
        # The stack comes from the worker, so it must not make the judge quote some other file.
        if Path(file) in submission.origins:
            name, shown = submission.shown(file, line)
            code = linecache.getline(file, line).strip()[:200]
            linecache.clearcache()
            return Location(name, str(shown), code)
    return None
