"""Chooses the few lines to show for a cause."""

import difflib
import re
from collections.abc import Iterator
from pathlib import Path

from harness.calling.call_spec import CallSpec
from harness.grading.code.lines import additive
from harness.grading.code.lines.additive_parts import AdditiveLayer
from harness.grading.code.lines.patterns import Suspects, constants
from harness.grading.code.lines.program import Program
from harness.grading.code.lines.sources import Sources, Unreadable
from harness.grading.intake.submission import Submission
from harness.mutants.mutant import DoesNotApply, Mutant, apply_edits
from harness.properties.families import load_family
from harness.properties.fault_stages import OUTPUTS, VALIDATION, stage_of
from harness.reports.model import Cause, CheckResult, Location

MAX_LINES = 5
Place = tuple[Path, int]


def lines_at_fault(
    submission: Submission, spec: CallSpec, cause: Cause, pitfall: Mutant | None, check: CheckResult
) -> list[Location]:
    """In the order of the source, and none where they are in doubt. `check` is the cause's."""
    try:
        return find_lines(submission, spec, cause, pitfall, check)
    except Exception:  # the lines are a courtesy, and no source may cost its author the grade
        return []


def find_lines(
    submission: Submission, spec: CallSpec, cause: Cause, pitfall: Mutant | None, check: CheckResult
) -> list[Location]:
    """Raises Unreadable for code that cannot be followed."""
    if not submission.entry or spec.binding.family != "additive":
        return []
    finder = pitfall and (additive.BY_PITFALL.get(pitfall.id) or _inferred(pitfall, spec, check))
    if not (finder := finder or _by_stage(cause, check)):
        return []
    sources = Sources(dict.fromkeys(submission.origins), submission.import_roots)
    places = _chosen(finder(AdditiveLayer(Program(sources, submission.entry, spec), check)))
    found = []
    for file, line in sorted(places, key=lambda place: (place[0] != submission.entry, place)):
        name, shown = submission.shown(file, line)
        found.append(Location(name, str(shown), _lines_of(sources.text(file))[line - 1].strip()[:200]))
    return found


def _chosen(suspects: Suspects) -> set[Place]:
    first, *others = [steps for steps in suspects if steps] or [set()]
    chosen: set[Place] = set()
    for steps in (first, constants(first), *others):
        places = chosen | {(step.file, step.line) for step in steps if step.op != "<input>"}
        if len(places) <= MAX_LINES:
            chosen = places
        elif not chosen:
            break
    return chosen


def _by_stage(cause: Cause, check: CheckResult) -> additive.Finder | None:
    stage = stage_of(check.id)
    # An error can come from any stage, and the report has its line.
    if (check.status in ("crashed", "timeout") or check.location) and stage is not VALIDATION:
        return None
    if not cause.stage and stage is OUTPUTS:  # code that is no attention at all
        return None
    return additive.BY_CHECK.get(check.id) or additive.BY_STAGE.get(cause.stage or stage.name)


def _inferred(pitfall: Mutant, spec: CallSpec, check: CheckResult) -> additive.Finder | None:
    """For an instructor's mutant: the finders that point most exactly at its edits, in our references."""
    tables = additive.BY_STAGE, additive.BY_CHECK, additive.BY_PITFALL
    fit = {finder: 0.0 for table in tables for finder in table.values()}
    for source, edited in _mutated_references(pitfall, spec):
        file = Path("reference.py")
        layer = AdditiveLayer(Program(Sources({file: source.encode()}, ()), file, spec), check)
        for finder in fit:
            try:
                lines = {line for _, line in _chosen(finder(layer))}
            except Unreadable:
                continue
            fit[finder] += len(lines & edited) / len(lines | edited)
    best = [finder for finder, share in fit.items() if share == max(fit.values()) > 0]
    return (lambda layer: [steps for finder in best for steps in finder(layer)]) if best else None


def _mutated_references(pitfall: Mutant, spec: CallSpec) -> Iterator[tuple[str, set[int]]]:
    """Each source, with the numbers of its lines that the mutant wrote."""
    for flavour, reference in load_family(spec.binding.family).references.items():
        for edits in filter(None, (variant.edits_on(flavour) for variant in pitfall.variants)):
            try:
                source = apply_edits(reference.source, edits)
            except DoesNotApply:
                continue
            yield source, edited_lines(reference.source, source)


def edited_lines(original: str, changed: str) -> set[int]:
    """Numbered as in `changed`. The line that follows a deleted one stands for it."""
    matcher = difflib.SequenceMatcher(None, _lines_of(original), _lines_of(changed), autojunk=False)
    blocks = [(start, end) for tag, _, _, start, end in matcher.get_opcodes() if tag != "equal"]
    return {at + 1 for start, end in blocks for at in range(start, max(end, start + 1))}


def _lines_of(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)  # as Python counts them, unlike str.splitlines
