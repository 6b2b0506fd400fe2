"""Grades every hand-in of a class, and writes the output folder."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace

from harness.base.errors import HarnessError, UsageError
from harness.grading.assignment import Assignment
from harness.grading.cohort.exports import open_export
from harness.grading.cohort.hand_in import HandIn, some_of
from harness.grading.cohort.job import FinishedJob, GradingJob, run_job
from harness.grading.cohort.pool import run_all
from harness.grading.cohort.result import StoredResult
from harness.grading.cohort.sheets import GradeRow, canvas_csv, grades_csv
from harness.grading.cohort.store import MARKER_FILE, ResultStore, feedback_file, file_stem, open_store
from harness.grading.cohort.unpacking import unpack
from harness.grading.cohort.worksheet import Worksheet, check_matches, read_worksheet
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import require_right_solution
from harness.reports.class_tally import ClassEntry
from harness.reports.html import class_page
from harness.reports.words import protection_notice

MOODLE_FILE = "moodle.csv"
MIXED_FLAVOURS = (
    "Some submissions are plain numpy, which has no tests part, so their code is their whole score. "
    "To hold everyone to one flavour, set `flavour` in the assignment."
)
KEPT_RULE = (
    "This folder was graded by the share of checks passed, so it keeps that rule. To grade everyone again "
    'by causes, set `scoring = "causes"` in the assignment; `scoring = "checks"` ends this notice.'
)


@dataclass
class ClassSummary:
    """How far a class has been graded, and with what results."""

    total: int
    rows: dict[str, GradeRow] = field(default_factory=dict)
    reused: int = 0
    flavours: set[str] = field(default_factory=set)
    notices: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)  # why an entry of the input has no row


def grade_class(
    path: Path,
    out: Path,
    settings: GradingSettings,
    jobs: int,
    show: Callable[[ClassSummary], None],
    not_submissions: list[Path],
    platform: str | None = None,
    worksheet_file: Path | None = None,
) -> ClassSummary:
    """`show` is called at the start and after each submission."""
    out, source = out.resolve(), path.resolve()
    if source == out or any(source.is_relative_to(out / name) for name in ("feedback", "results")):
        raise UsageError(f"The results would mix with the submissions. Try --out {path / 'grades'}.")
    require_right_solution(settings)
    earlier_outputs = [marker.parent for marker in source.glob(f"*/{MARKER_FILE}")]
    skipped = [out, *earlier_outputs, *(other.resolve() for other in not_submissions)]
    skipped += [own for own in _own_paths(settings.assignment) if not source.is_relative_to(own)]
    with open_export(path, settings.assignment.folder.parts[0].layout, skipped, platform) as export:
        hand_ins = export.hand_ins
        worksheet = read_worksheet(worksheet_file, hand_ins) if worksheet_file else None
        summary = ClassSummary(len(hand_ins), notices=set(export.notices), left_out=export.left_out)
        summary.notices.update(_moodle_notices(worksheet, hand_ins, settings.assignment.points, out))
        for item in (item for hand_in in hand_ins for item in hand_in.items):
            if item.folder and out.is_relative_to(item.folder):
                raise UsageError(f"{out} is inside the submission {item.name}. Choose another --out.")
        with open_store(out) as store:
            settings = _with_one_rule(settings, store, summary)
            show(summary)
            work = _jobs(hand_ins, settings, store)
            with closing(run_all(run_job, work, min(jobs, len(hand_ins)))) as answers:
                for job, done in answers:
                    if isinstance(done, HarnessError):
                        failure = StoredResult.error(job.name, f"The harness itself failed: {done}")
                        done = FinishedJob(failure, {})
                    _record(done, store, summary)
                    show(summary)
            _write_overview(hand_ins, summary, settings, store)
            if worksheet:
                _write_worksheet(worksheet, hand_ins, summary, settings.assignment.points, store)
    return summary


def _own_paths(assignment: Assignment) -> Iterator[Path]:
    """The assignment's folder, and all that it names."""
    folder = assignment.folder
    if assignment.parts:
        yield from (folder.file.parent, *folder.private, *filter(None, [folder.instructions]))
        for part in folder.parts:
            home = part.binding_file.parent
            yield from (
                part.binding_file,
                part.cases,
                *((home / n).resolve() for n in part.spec.binding.supplied),
            )


def _moodle_notices(
    worksheet: Worksheet | None, hand_ins: list[HandIn], points: float, out: Path
) -> Iterator[str]:
    if worksheet:
        yield from check_matches(worksheet, hand_ins)
        if (maximum := worksheet.points(points)) != points:
            yield f"{MOODLE_FILE} is out of the worksheet's {maximum:g}, and grades.csv is out of {points:g}."
    elif (out / MOODLE_FILE).exists():
        yield f"{MOODLE_FILE} is from an earlier run. To bring it up to date, add --worksheet."
    elif any(hand_in.platform == "moodle" for hand_in in hand_ins):
        yield "To upload to Moodle, download the assignment's grading worksheet, and add --worksheet FILE."


def _write_worksheet(
    worksheet: Worksheet, hand_ins: list[HandIn], summary: ClassSummary, points: float, store: ResultStore
) -> None:
    owners, maximum = worksheet.owners(hand_ins), worksheet.points(points)
    grades = {number: summary.rows[name].final_points(maximum) for number, name in owners.items()}
    store.write(MOODLE_FILE, worksheet.filled(grades))
    if replaced := [owners[number] for number in grades if worksheet.changes(number, grades[number])]:
        summary.notices.add(f"{MOODLE_FILE} replaces a grade that the worksheet had: {some_of(replaced)}.")


def _with_one_rule(settings: GradingSettings, store: ResultStore, summary: ClassSummary) -> GradingSettings:
    """Grades that may have been handed out change their rule only when the assignment says so."""
    rule = settings.assignment.scoring_rule
    if not settings.assignment.scoring and rule != "checks" and store.scoring() == "checks":
        rule = "checks"
        summary.notices.add(KEPT_RULE)
    store.record_scoring(rule)
    return replace(settings, assignment=replace(settings.assignment, scoring=rule))


def _jobs(hand_ins: list[HandIn], settings: GradingSettings, store: ResultStore) -> Iterator[GradingJob]:
    digest = settings.digest()
    for hand_in in hand_ins:
        try:
            path = unpack(hand_in, store.scratch / "work" / file_stem(hand_in.name))
        except UsageError as error:
            refused = StoredResult.zero(hand_in.name, "unreadable", str(error))
            yield GradingJob(settings, digest, hand_in.name, None, refused)
        else:
            yield GradingJob(settings, digest, hand_in.name, path, store.load(hand_in.name))


def _record(done: FinishedJob, store: ResultStore, summary: ClassSummary) -> None:
    result, name = done.result, done.result.submission
    if result.report:
        store.save(result)
        summary.flavours.add(result.report.flavour)
        if "numpy" in summary.flavours and len(summary.flavours) > 1:
            summary.notices.add(MIXED_FLAVOURS)
        summary.notices.update(filter(None, [protection_notice(result.report)]))
    for suffix, text in done.feedback.items():
        store.write(feedback_file(name, suffix), text.encode(errors="backslashreplace"))
    shutil.rmtree(store.scratch / "work" / file_stem(name), ignore_errors=True)
    summary.rows[name] = GradeRow.of(result, feedback_file(name, "html"))
    summary.reused += done.is_reused


def _write_overview(
    hand_ins: list[HandIn], summary: ClassSummary, settings: GradingSettings, store: ResultStore
) -> None:
    def entries() -> Iterator[ClassEntry]:
        for hand_in, row in rows:
            result = store.load(hand_in.name) if row.status != "error" else None
            report = result.report if result and result.key else None  # the rest had nothing to grade
            yield ClassEntry(hand_in.name, report, row.cause, row.feedback or None, row.status)

    rows = [(hand_in, summary.rows[hand_in.name]) for hand_in in hand_ins]
    store.withdraw_feedback(keep=[hand_in.name for hand_in, row in rows if row.feedback])
    store.write("grades.csv", grades_csv(rows, settings.assignment))
    store.write("canvas.csv", canvas_csv(rows, settings.assignment))
    page = class_page(settings.assignment.title, entries(), summary.left_out.items())
    store.write("class.html", page.encode(errors="backslashreplace"))
