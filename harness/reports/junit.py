"""A report as JUnit XML, in the subset that CI systems agree on."""

from collections import Counter
from collections.abc import Iterator
from typing import Literal, NamedTuple
from xml.etree import ElementTree

from harness.reports import words
from harness.reports.model import CheckResult, LayerResult, MutationResult, ReportData
from harness.reports.parts import by_part
from harness.reports.text import check_text

Kind = Literal["failure", "error", "skipped"]
_KINDS: dict[str, Kind] = {
    "failed": "failure",
    "blocked": "failure",
    "timeout": "error",
    "crashed": "error",
    "skipped": "skipped",
    "inconclusive": "skipped",
}


class _Case(NamedTuple):
    name: str
    kind: Kind | None = None  # None if it passed
    message: str = ""
    detail: str = ""


def report_junit(report: ReportData) -> str:
    root = ElementTree.Element("testsuites")
    for part, view in by_part(report) if report.checks else ():
        cases = [_check(view, check) for check in view.checks]
        cases += [_Case("not tested", "skipped", line) for line in view.not_tested]
        cases += [_Case(name, "skipped", "waived by the binding") for name in view.waived]
        _add_suite(root, view, f"code.{part.name}" if part else "code", cases)
    if report.layers:
        _add_suite(root, report, "layers", [_layer(report, layer) for layer in report.layers])
    if report.mutation:
        _add_suite(root, report, "tests", list(_mutation(report.mutation)))
    return _document(root)


def stopped_junit(command: str, cause: str) -> str:
    """For a run that ended with no report: one error, which gives the cause."""
    root = ElementTree.Element("testsuites")
    nothing = ReportData(passed=False, score=0.0, subject="harness", family=command)
    _add_suite(root, nothing, "run", [_Case("nothing was scored", "error", cause)])
    return _document(root)


def _document(root: ElementTree.Element) -> str:
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'


def _add_suite(root: ElementTree.Element, report: ReportData, part: str, cases: list[_Case]) -> None:
    kinds = Counter(case.kind for case in cases)
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=words.plain(f"{report.subject}: {part}"),
        tests=str(len(cases)),
        failures=str(kinds["failure"]),
        errors=str(kinds["error"]),
        skipped=str(kinds["skipped"]),
    )
    seen: Counter[str] = Counter()
    for case in cases:
        name = words.plain(case.name)
        seen[name] += 1
        name += f" ({seen[name]})" * (seen[name] > 1)
        element = ElementTree.SubElement(
            suite, "testcase", classname=f"harness.{report.family}.{part}", name=name, time="0"
        )
        if case.kind:
            outcome = ElementTree.SubElement(element, case.kind, message=words.plain(case.message))
            outcome.text = words.plain(case.detail or case.message)


def _check(report: ReportData, check: CheckResult) -> _Case:
    if check.status == "passed":
        return _Case(check.id)
    message = f"waived: {check.waiver}" if check.waiver else f"{check.status}: {check.message}"
    return _Case(check.id, _kind(report, check.status), message, check_text(report, check))


def _layer(report: ReportData, layer: LayerResult) -> _Case:
    kind = None if layer.status == "passed" else _kind(report, layer.status)
    return _Case(
        layer.name or report.subject, kind, f"{layer.status}: {', '.join(layer.checks)}", layer.formula
    )


def _kind(report: ReportData, status: str) -> Kind:
    return _KINDS.get(status, "failure" if report.strict else "skipped")  # the default is a hazard's


def _mutation(mutation: MutationResult) -> Iterator[_Case]:
    """The file has a failure exactly when the part fails, so a survivor that is allowed is only a skip."""
    summary = f"{words.mutation_summary(mutation)}. {mutation.message}"
    yield _Case("mutation score", None if mutation.passed else "failure", summary)
    for mutant in mutation.mutants:
        kind: Kind = "failure" if mutant.tier == "required" and not mutation.passed else "skipped"
        message = f"{mutant.status} ({mutant.tier}) {mutant.title}".strip()
        detail = "\n".join(filter(None, (message, mutant.hint, mutant.diff)))
        yield _Case(f"kills {mutant.id}", None if mutant.killed_by else kind, message, detail)
    for dropped in mutation.dropped:
        yield _Case(f"dropped {dropped.test}", "skipped", f"{dropped.reason}: {dropped.message}")
