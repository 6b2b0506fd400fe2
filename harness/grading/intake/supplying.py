"""Adds to a working copy what the student's machine had: the course's helpers, and an installed project."""

import re
from pathlib import PurePosixPath

from harness.grading.intake.imports import Import
from harness.grading.intake.names import plain_stem
from harness.grading.intake.part_layout import PartLayout, folder_above, import_path
from harness.grading.intake.searching import is_library
from harness.grading.intake.tree import FileTree, SubmittedFile

_ASKS_VERSION = re.compile(r"importlib(\.| import |_)metadata|pkg_resources")
_PROJECT_NAME = re.compile(r"""\bname *= *["']([\w.-]{1,100})["']""")
_TOP_NAME = re.compile(r"(?m)^(?:def +|class +|(?=\w+ *=))(\w+)")


def add_supplied(tree: FileTree, base: PurePosixPath, layout: PartLayout) -> None:
    """`base` is the folder that the part's file is imported from."""
    source_root = PurePosixPath(*layout.file.parts[: -len(import_path(layout.file).parts)])  # such as src/
    top = folder_above(base, source_root)
    folders = sorted({folder for path in tree.sources() for folder in path.parents})
    handed_in = dict(tree.files)
    for path, data in layout.supplied.items():
        inner = path.relative_to(source_root) if path.is_relative_to(source_root) else path
        place = base / inner if top is None else top / path
        if place.parent not in folders and (package := import_path(path).parent).parts:
            same = [folder for folder in folders if folder_above(folder, package) is not None]
            place = same[0] / path.name if len(same) == 1 else place
        ours = SubmittedFile(data, str(path), is_supplied=True)
        if not any(above in tree.files for above in place.parents):
            tree.files.setdefault(place, _own_copy(handed_in, path, ours, base) or ours)


def add_metadata(tree: FileTree, base: PurePosixPath) -> None:
    """A package often asks for its own version as it is imported, which fails unless it is installed."""
    if not any(_ASKS_VERSION.search(tree.files[path].text) for path in tree.sources()):
        return
    names = {path.parent.name for path in tree.files if path.name == "__init__.py"}
    projects = (file.text for path, file in tree.files.items() if path.name in ("pyproject.toml", "setup.py"))
    names.update(name for text in projects for name in _PROJECT_NAME.findall(text)[:1])
    for name in sorted({re.sub(r"\W+", "_", name) for name in names if name}):
        if not is_library(Import(name, 0, "", "", True)):
            record = f"Metadata-Version: 2.1\nName: {name}\nVersion: 0.0.0\n".encode()
            tree.files[base / f"{name}-0.0.0.dist-info" / "METADATA"] = SubmittedFile(
                record, name, is_supplied=True
            )


def _own_copy(
    files: dict[PurePosixPath, SubmittedFile], path: PurePosixPath, ours: SubmittedFile, base: PurePosixPath
) -> SubmittedFile | None:
    """The student's version of a helper, which lies elsewhere or under an upload's name."""
    if path.suffix != ".py" or path.stem == "__init__":
        return None
    names, stem = set(_TOP_NAME.findall(ours.text)), plain_stem(path.name)
    alike = [at for at in files if plain_stem(at.name) == stem and at.suffix == ".py"]
    alike = [at for at in alike if names.intersection(_TOP_NAME.findall(files[at].text))]
    near = [at for at in alike if base.is_relative_to(at.parent)] or alike
    return files[near[0]] if len({files[at].data for at in near}) == 1 else None
