"""Drafts an assignment folder, writes it, and checks it against the solution."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from textwrap import wrap

from harness.authoring.drafting.folder import SOLUTION, doubts, folder_files, part_names
from harness.authoring.drafting.parts import Survey, survey
from harness.authoring.drafting.sources import SolutionFiles, read_sources
from harness.base.errors import UsageError
from harness.base.saving import save
from harness.grading.assignment import load_assignment
from harness.grading.assignment_keys import FILE_NAME
from harness.grading.cases import store_cases
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import grade_solution, require_passing
from harness.properties.families import family_names
from harness.reports.parts import by_part
from harness.sandbox.server import Server


def new_assignment(solution: Path, out: Path, server: Server, say: Callable[[Iterable[str]], object]) -> None:
    """Raises UsageError if the solution fails. The folder is written all the same, to be corrected."""
    sources = read_sources(solution)
    _require_free(out, [PurePosixPath(FILE_NAME)])
    found = survey(sources, server)
    if not found.parts:
        raise UsageError(
            f"{solution} has no class or function that gives the numbers of a family "
            f"({', '.join(family_names())}). {_left_out(found)} `harness bind FILE:NAME --family FAMILY` "
            "drafts a binding for one, to be corrected by hand."
        )
    title = solution.resolve().stem if out.name in ("", "assignment") else out.name
    written = _not_in_place(folder_files(title, sources, found, None), sources, out)
    _require_free(out, [*written, *(PurePosixPath("cases", f"{name}.jsonl") for name in part_names(found))])
    for name, text in written.items():
        save(out / name, text)
    hazards: dict[str, list[str]] = {}
    try:
        say(_summary(found, out))
        hazards = _hazards_of_passing_solution(out, server)
    except UsageError as error:
        advice = f"The draft is in {out}. Correct it there, or delete it and start again."
        raise UsageError(f"{error}\n\n{advice}") from None
    finally:
        final = folder_files(title, sources, found, hazards)
        for name in (name for name in written if final[name] != written[name]):
            save(out / name, final[name])
    say(_next_steps(found, out))


def _hazards_of_passing_solution(out: Path, server: Server) -> dict[str, list[str]]:
    """By part. The cases are stored on the way."""
    assignment = load_assignment(out / FILE_NAME)
    store_cases(assignment)
    assert assignment.folder.solution
    with Grader(GradingSettings(assignment, only="code"), server) as grader:
        report = grade_solution(grader, assignment.folder.solution)
    require_passing(report, assignment.file)
    return {
        part.name: [check.id for check in view.checks if check.status == "hazard"]
        for part, (_, view) in zip(report.parts, by_part(report), strict=True)
    }


def _not_in_place(
    files: Mapping[PurePosixPath, str], sources: SolutionFiles, out: Path
) -> dict[PurePosixPath, str]:
    """The solution may lie where its copy would go."""
    is_there = (out / SOLUTION).resolve() == sources.root
    return {name: text for name, text in files.items() if not (is_there and name.is_relative_to(SOLUTION))}


def _require_free(out: Path, names: list[PurePosixPath]) -> None:
    if os.path.lexists(out) and not out.is_dir():
        raise UsageError(f"{out} is not a folder. Choose another with --out.")
    if taken := [name for name in names if os.path.lexists(out / name)]:
        raise UsageError(
            f"{out / taken[0]} exists, so nothing was written. Choose another folder with --out."
        )


def _left_out(found: Survey) -> str:
    names = [name for name, why in found.left_out.items() if not why]
    lines = [f"Left out, as no family's formula gives their numbers: {', '.join(names)}."] * bool(names)
    return " ".join(lines + [f"Left out: {name}. {why}" for name, why in found.left_out.items() if why])


def _summary(found: Survey, out: Path) -> Iterator[str]:
    yield f"Drafted {out}, with these parts:"
    for name, part in part_names(found).items():
        binding = part.draft.guess.binding()
        terms = [entry for entry in part.draft.guess.entries.values() if "_mask:" in entry]
        terms += [
            option if value is True else f"{option} = {value}" for option, value in binding.options.items()
        ]
        terms += ["training mode"] * binding.train
        yield f"  {name}.toml: {part.target} in {part.file}, as {', '.join([part.family, *terms])}"
    if found.left_out:
        yield from wrap(_left_out(found), 110)
    if found.supplied:
        yield f"Supplied, so students are given them: {', '.join(map(str, found.supplied))}."


def _next_steps(found: Survey, out: Path) -> Iterator[str]:
    yield "The solution passes."
    for name, part in part_names(found).items():
        if unsure := doubts(part):
            yield f"No one is graded until you delete `confirm` from {out / name}.toml:"
            yield from (f"  - {doubt}" for doubt in unsure)
    yield "The bindings say what the solution does. Read them beside your handout, then run:"
    yield f"  harness assignment check {out}"
