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
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import require_right_solution
from harness.properties.families import family_names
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
    files = _not_in_place(folder_files(title, sources, found), sources, out)
    _require_free(out, [*files, *(PurePosixPath("cases", f"{name}.jsonl") for name in part_names(found))])
    # What is left to confirm would stop the check, so it goes in afterwards.
    confirmed = folder_files(title, sources, found, confirmed=True)
    for name in files:
        save(out / name, confirmed[name])
    try:
        say(_summary(found, out))
        assignment = load_assignment(out / FILE_NAME)
        store_cases(assignment)
        require_right_solution(GradingSettings(assignment), server)
    except UsageError as error:
        raise UsageError(
            f"{error}\n\nThe draft is in {out}. Correct it there, or delete it and start again."
        ) from None
    finally:
        for name in (name for name in files if files[name] != confirmed[name]):
            save(out / name, files[name])
    say(_next_steps(found, out))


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
    names = [f"{name} ({why.rstrip('.')})" if why else name for name, why in found.left_out.items()]
    return f"Left out, as no family's formula gives their numbers: {', '.join(names)}." if names else ""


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
