"""The files of a drafted assignment."""

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

import tomlkit
from msgspec.structs import replace

from harness.authoring.drafting.parts import FoundPart, Survey
from harness.authoring.drafting.sources import SolutionFiles
from harness.calling.binding import Binding
from harness.fuzzing.drafting.names import words_of
from harness.fuzzing.drafting.roles import is_mask
from harness.fuzzing.drafting.writing import binding_text
from harness.grading.assignment_keys import FILE_NAME
from harness.properties.families import load_family

SOLUTION = PurePosixPath("solution")
_MASKS = {
    "keep_mask": "is True where a position may be read",
    "pad_mask": "is True where a position is ignored",
    "additive_mask": "is added to the scores",
    "lengths": "holds the real length of each row",
}
_MUTANTS = """Students' tests are graded once this folder holds mutants, which are edits on the solution.
`harness mutants generate --assignment FOLDER` makes some, and docs/mutants.md says how to write your own.
"""
_COMMENTS = {
    "supplied": "The course's helper files. Students are given these.",
    "options": "As the solution has them.",
    "optional": "Also tried as None.",
    "constant": "No gradient goes back through these.",
    "gradients": "Code may copy the weights that it is given, so their gradients do not count.",
    "train": "Dropout is checked in training mode too.",
    "padded_queries": "Any result will do at a padded position.",
    "checks": "Hazards that the solution has too.",
    "fill": "What the mask holds where a position is hidden.",
}


def part_names(survey: Survey) -> dict[str, FoundPart]:
    """A part is named after its family, unless another part has that too."""
    families, named = [part.family for part in survey.parts], dict[str, FoundPart]()
    for part in survey.parts:
        own = words_of(part.target).removeprefix("run ").replace(" ", "_")
        name = own if families.count(part.family) > 1 and own else part.family
        is_taken = name in named or f"{name}.toml" == FILE_NAME
        named[f"{name}_{len(named) + 1}" if is_taken else name] = part
    return named


def folder_files(
    title: str, sources: SolutionFiles, survey: Survey, hazards: Mapping[str, list[str]] | None
) -> dict[PurePosixPath, str]:
    """`hazards` are the solution's, by part. Without them, no binding has doubts, so that all run."""
    parts = part_names(survey)
    needed = sources.imported_by([file for part in survey.parts for file in part.files]).files
    return {
        **{SOLUTION / file: sources.texts[file] for file in needed},
        **{
            PurePosixPath(f"{name}.toml"): _binding(
                part, sources, survey, None if hazards is None else hazards.get(name, [])
            )
            for name, part in parts.items()
        },
        PurePosixPath("mutants/README.md"): _MUTANTS,
        PurePosixPath(FILE_NAME): _assignment(title, list(parts)),
    }


def _assignment(title: str, names: list[str]) -> str:
    lines = [
        f"title = {tomlkit.item(title).as_string()}",
        f'solution = "{SOLUTION}"  # students never see it',
    ]
    lines.append('mutants = ["mutants"]')
    for name in names:
        lines += ["", "[[parts]]", f'name = "{name}"', f'binding = "{name}.toml"', "weight = 1"]
    return "\n".join(lines) + "\n"


def doubts(part: FoundPart) -> list[str]:
    found = list(part.draft.oddities())
    if not part.draft.fits:
        found.append(
            f"No way of calling `{part.target}` gave the numbers of `{part.family}`, so this binding goes by "
            "names and shapes. Correct the solution and draft again, correct this file, or take the part out"
        )
        if "[" in part.draft.guess.parameters.get("Wq", ""):
            found.append("parameters: a fused layer that is split head by head has no map. Delete the table")
    return found


def _binding(part: FoundPart, sources: SolutionFiles, survey: Survey, hazards: list[str] | None) -> str:
    guess, imported = part.draft.guess, sources.imported_by(part.files).files
    binding = replace(
        guess.binding(by_position=True),
        target=f"{SOLUTION / part.file}:{part.target}",
        supplied=[str(SOLUTION / file) for file in survey.supplied if file in imported],
        checks=dict.fromkeys(hazards or (), "waived"),
        confirm=[] if hazards is None else doubts(part),
    )
    heading = [
        re.split(r"[:.]", load_family(part.family).summary)[0] + ". docs/bindings.md explains the keys."
    ]
    return binding_text(binding, heading, _COMMENTS | dict(_signatures(part, binding)))


def _signatures(part: FoundPart, binding: Binding) -> Iterator[tuple[str, str]]:
    """The solution's own names for what is passed by position."""
    guess = part.draft.guess
    definition = guess.interface.definition
    if binding.init:
        yield "init", f"{definition.name}({', '.join(each.name for each in definition.init)})"
    lines = [f"{definition.method or definition.name}({', '.join(each.name for each in definition.call)})"]
    for slot, entry in ((slot, entry) for slot, entry in guess.entries.items() if is_mask(entry)):
        lines.append(
            f"`{slot.name}` {_MASKS[entry.partition(':')[0]]}. Give it the axes that your handout does."
        )
    if any("T" in entry.partition(":")[2].split(",") for entry in guess.entries.values() if is_mask(entry)):
        lines.append("Here T counts queries and S keys, whatever letters your handout has.")
    if part.draft.unpassed:
        lines.append(f"Not tested: {', '.join(part.draft.unpassed)}.")
    yield "call", "\n".join(lines)
