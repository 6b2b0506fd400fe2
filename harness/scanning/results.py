"""Runs one law, and turns what it finds into a report's checks."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from harness.mutants.catalogue import BUILT_IN, read_mutant
from harness.reports.model import CheckResult, LayerResult, Pitfall, Status
from harness.reports.words import sentence
from harness.scanning.errors import described, last_line
from harness.scanning.evidence import example_of, smallest
from harness.scanning.inputs.batch import BatchSize
from harness.scanning.law import NotApplicableError, ScanFinding
from harness.scanning.laws import Law
from harness.scanning.laws.verdicts import crashed_module, named
from harness.scanning.scanned import ScannedModel
from harness.scanning.waivers import Waivers

_OF_BINDINGS = re.compile(r"binding|\[options]")
_ORDER = ("failed", "crashed", "hazard")


class LawResult(NamedTuple):
    """One entry of the report, with the size of the input that shows it."""

    law: Law
    check: CheckResult
    size: BatchSize


def run_law(
    model: ScannedModel, law: Law, waivers: Waivers, earlier: Sequence[LawResult] = ()
) -> list[LawResult]:
    """An entry for each finding, or one that says how it went if there is none."""
    before = model.tracer.comparisons
    found, status, message = _findings(model, law)
    trials = model.tracer.comparisons - before
    if not found:
        if status == "passed" and not trials:
            status, message = "inconclusive", "nothing could be compared"
        return [LawResult(law, CheckResult(law.id, status, trials, message, law.claim), model.size)]
    parts = [each for finding in found for each in waivers.split(law.id, finding)]
    results: list[LawResult] = []
    for finding, reason in sorted(parts, key=lambda part: (bool(part[1]), _ORDER.index(part[0].status))):
        name = law.id if not results else f"{law.id}:{finding.modules[0] or '(model)'}"
        name += f":{len(results) + 1}" * any(each.check.id == name for each in results)
        check = CheckResult(name, finding.status, 0 if results else trials, finding.message, law.claim)
        check.layers, size = list(finding.modules), model.size
        if reason:
            check.status, check.waiver = "skipped", reason
        elif cause := _cause(law, check, earlier):
            check.blocked_by = cause
        else:
            finding, size = smallest(model, law, finding)
            check.message, check.example = finding.message, example_of(model, law, finding, size)
            check.location = last_line(finding.error) if finding.error else None
            check.hint = law.hint if finding.status == "failed" else ""
            check.pitfalls = [finding.pitfall] if finding.pitfall else []
        results.append(LawResult(law, check, size))
    return results


def _findings(model: ScannedModel, law: Law) -> tuple[list[ScanFinding], Status, str]:
    try:
        return list(law.find(model, model.interface.draw(model.size))), "passed", ""
    except NotApplicableError as reason:
        return [], "skipped", str(reason)
    except Exception as error:
        if (path := crashed_module(model, error)) is None:
            raise
        message = f"The call fails in {named(model, [path])}: {described(error)}."
        return [ScanFinding("crashed", (path,), message, error=error)], "crashed", ""


def _cause(law: Law, check: CheckResult, earlier: Sequence[LawResult]) -> str:
    """The earlier finding, at least as grave, that names the same modules."""
    for each in (each for each in earlier if each.law.id in law.after and not each.check.blocked_by):
        is_as_grave = each.check.status == "failed" or each.check.status == check.status
        if is_as_grave and set(check.layers) <= set(each.check.layers):
            return each.check.id
    return ""


def layer_results(model: ScannedModel, checks: Sequence[CheckResult]) -> list[LayerResult]:
    is_cut_short = any(each.status == "blocked" for each in checks)
    results = []
    for path in model.layers:
        own = [each for each in checks if path in each.layers]
        statuses = {each.status for each in own}
        layer = LayerResult(path, "passed", model.formulas.get(path, ""), [each.id for each in own])
        if statuses & {"failed", "crashed"}:
            layer.status = "failed"
        elif statuses:
            layer.status = "hazard" if "hazard" in statuses else "skipped"
        elif is_cut_short:
            layer.status = "inconclusive"
        results.append(layer)
    return results


def pitfalls_of(checks: Sequence[CheckResult]) -> list[Pitfall]:
    pitfalls = []
    for name in dict.fromkeys(name for each in checks for name in each.pitfalls):
        pitfall = Pitfall(name, name.replace("-", " "))
        if file := min(BUILT_IN.rglob(f"{name}.toml"), default=None):
            mutant = read_mutant(file)
            advice = [each for each in mutant.hint.split(". ") if not _OF_BINDINGS.search(each)]
            pitfall = Pitfall(name, mutant.title, hint=sentence(". ".join(advice)) if any(advice) else "")
        pitfalls.append(pitfall)
    return pitfalls
