"""Finds the module to grade, gives it its name, and says how it is imported."""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath

from harness.grading.intake.collect import TOP
from harness.grading.intake.imports import defines, imported_files, imports_of, parse
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import is_test_name, original_stem
from harness.grading.intake.searching import search_path, working_folder
from harness.grading.intake.tree import FileTree, SubmittedFile

_OWN_PACKAGE = "submission"
_LISTED = 4


@dataclass(frozen=True)
class GradedModule:
    """The module to grade: where it lies, and how it is imported."""

    path: PurePosixPath
    module_name: str
    import_roots: tuple[PurePosixPath, ...]
    start_in: PurePosixPath | None = None


def candidates(tree: FileTree, layout: SubmissionLayout) -> list[PurePosixPath]:
    """The files that could be the submission, one of each group of equal ones."""
    sources = [path for path in tree.sources() if not is_build_copy(tree, path)]
    defining = [path for path in sources if _makes_class(tree.files[path], layout)]
    stubs = [path for path in defining if _is_stub(tree.files[path].text, layout)]
    if any(path not in stubs and not is_test_name(path.name) for path in defining):
        tree.notes.extend(f"did not grade {tree.files[path].shown}: it is not filled in" for path in stubs)
        sources, defining = ([path for path in paths if path not in stubs] for paths in (sources, defining))
    named = [path for path in sources if _module_stem(path).lower() == layout.module]
    holding = [path for path in named if layout.class_name in tree.files[path].text]
    found = holding or [path for path in named if "import *" in tree.files[path].text]
    own = [path for path in defining if not is_test_name(path.name)]
    found = found or _completing(tree, own, layout) or own or named or defining
    # The course says where the module lives, so that place settles it unless only the stub is there.
    in_place = [path for path in found if layout.course_base(path) is not None]
    if in_place and not any("NotImplementedError" in tree.files[path].text for path in in_place):
        tree.notes.extend(
            f"did not grade {tree.files[path].shown}: the course's package has the module"
            for path in found
            if path not in in_place
        )
        found = in_place
    found.sort(key=lambda p: (tree.files[p].has_cells, p.name != layout.file_name, len(p.parts)))
    return distinct(tree, found)


def distinct(tree: FileTree, paths: list[PurePosixPath]) -> list[PurePosixPath]:
    """The first of each group of equal files."""
    kept: list[PurePosixPath] = []
    for path in paths:
        if len(kept) > _LISTED or not any(_same(tree.files[path], tree.files[seen]) for seen in kept):
            kept.append(path)
    return kept


def _makes_class(file: SubmittedFile, layout: SubmissionLayout) -> bool:
    """By a `class` statement, or by giving that name to a class of its own."""
    if defines(file.text, layout.class_name):
        return True
    alias = re.search(rf"^{layout.class_name} *= *(\w+) *(#.*)?$", file.text, re.MULTILINE)
    return bool(alias and defines(file.text, alias[1]))


def _is_stub(text: str, layout: SubmissionLayout) -> bool:
    """Whether each method of the class still ends in `raise NotImplementedError`."""
    body = getattr(parse(text), "body", []) if "NotImplementedError" in text else []
    classes = [node for node in body if isinstance(node, ast.ClassDef) and node.name == layout.class_name]
    ends = [
        method.body[-1] for node in classes for method in node.body if isinstance(method, ast.FunctionDef)
    ]
    is_unfilled = all(isinstance(end, ast.Raise) and "NotImplementedError" in ast.dump(end) for end in ends)
    return bool(ends) and is_unfilled and f"{layout.class_name}." not in text


def _completing(tree: FileTree, own: list[PurePosixPath], layout: SubmissionLayout) -> list[PurePosixPath]:
    """Files that import the class, and add a graded function that its own file lacks."""
    texts = {path: tree.files[path].text for path in tree.sources() if not is_test_name(path.name)}
    lacking = [name for name in layout.functions if not any(name in texts[path] for path in own)]
    return [
        path
        for path, text in texts.items()
        if any(defines(text, name) for name in lacking)
        and any(found.bound == layout.class_name for found in imports_of(text))
    ]


def problem(tree: FileTree, found: list[PurePosixPath], layout: SubmissionLayout) -> str:
    """Why nothing can be graded, and what to do about it."""
    if found:
        names = listed([tree.files[path].shown for path in found])
        return f"{len(found)} different files could be the submission: {names}. Keep one and remove the rest."
    held = listed(sorted({file.shown for file in tree.files.values()}))
    holds = f"the submission holds {held}" if held else "the submission is empty"
    context = listed(tree.left_out, "; ") or holds
    return (
        f"There is no {layout.file_name} and no file that defines {layout.class_name}: {context}. "
        f"Hand in {layout.file_name}."
    )


def listed(names: list[str], separator: str = ", ") -> str:
    more = f" and {len(names) - _LISTED} more" if len(names) > _LISTED else ""
    return separator.join(names[:_LISTED]) + more


def restore_names(
    tree: FileTree, keep: list[PurePosixPath], stem_of: Callable[[str], str] = original_stem
) -> None:
    """Gives `helpers-1.py` its name back, where that name is free and the copies agree."""
    copies: dict[PurePosixPath, list[PurePosixPath]] = {}
    for path in tree.sources():
        if path not in keep:
            copies.setdefault(path.with_name(f"{stem_of(path.name)}.py"), []).append(path)
    for original, paths in copies.items():
        if original not in tree.files and len({tree.files[path].data for path in paths}) == 1:
            tree.notes.append(f"read {tree.files[paths[0]].shown} as {original.name}")
            tree.move(paths[0], original)


def place(tree: FileTree, path: PurePosixPath, layout: SubmissionLayout) -> GradedModule:
    """Moves the module to where its imports work. Other files may move with it."""
    path = _rename(tree, path, layout)
    own = imported_files([path], path.parents, tree.source).files
    if layout.course_base(path) is None and _reaches_for_engine(tree, path):
        for file in own:
            if file.is_relative_to(path.parent):
                tree.move(file, path.parent / layout.course_folder / file.relative_to(path.parent))
        path = path.parent / layout.course_folder / path.name
    if (base := layout.course_base(path)) is None:
        path, base = as_package(tree, path)
    return importable_from(tree, path, base, layout)


def as_package(tree: FileTree, path: PurePosixPath) -> tuple[PurePosixPath, PurePosixPath]:
    """The module's path, and the folder to import it from, with enough packages between for its dots."""
    own = imported_files([path], path.parents, tree.source).files
    beside = (tree.files[file].text for file in own if file.parent == path.parent)
    dots = max((found.level for text in beside for found in imports_of(text)), default=0)
    while dots > len(path.parent.parts):
        tree.files = {_OWN_PACKAGE / old: file for old, file in tree.files.items()}
        path = _OWN_PACKAGE / path
    if dots and "." in path.parent.name:
        folder = path.parent.with_name(_OWN_PACKAGE)
        for old in [old for old in tree.files if old.is_relative_to(path.parent)]:
            tree.move(old, folder / old.relative_to(path.parent))
        path = folder / path.name
    base = path.parents[dots]
    while base.name.isidentifier() and base / "__init__.py" in tree.files:
        base = base.parent
    return path, base


def importable_from(
    tree: FileTree, path: PurePosixPath, base: PurePosixPath, layout: SubmissionLayout
) -> GradedModule:
    parts = path.relative_to(base).with_suffix("").parts
    engines = {
        PurePosixPath(*file.parts[: file.parts.index(layout.engine)])
        for file in tree.sources()
        if layout.engine in file.parts
    }
    roots = search_path(tree, path, [base, *path.parents, *sorted(engines)])
    name = ".".join(parts).removesuffix(".__init__")
    return GradedModule(path, name, tuple(roots), working_folder(tree, path, roots))


def _rename(tree: FileTree, path: PurePosixPath, layout: SubmissionLayout) -> PurePosixPath:
    file = tree.files[path]
    target = path if path.name == "__init__.py" else path.with_name(layout.file_name)
    if target != path or file.has_cells:
        tree.notes.append(f"graded {file.shown} as {layout.file_name}")
    if file.cell_lines and not file.has_cells:
        tree.notes.append(f"read {file.shown} as a notebook, and ran only what the graded names need")
    tree.move(path, target)
    old_name = original_stem(path.name)
    if old_name.isidentifier() and old_name.lower() != target.stem and _is_imported(tree, old_name, target):
        # Tests that import the old name must reach whichever module is under test.
        module = layout.module if layout.course_base(target) is None else layout.course_module
        alias = f"import importlib, sys\nsys.modules[__name__] = importlib.import_module({module!r})\n"
        tree.files[path.with_name(f"{old_name}.py")] = SubmittedFile(alias.encode(), file.shown)
    return target


def _is_imported(tree: FileTree, name: str, entry: PurePosixPath) -> bool:
    """Whether other files import the module as `name`. If it imports that name itself, it is a library's."""
    importers = [
        path
        for path in tree.sources()
        if name in tree.files[path].text
        and any(name in found.parts for found in imports_of(tree.files[path].text))
    ]
    return bool(importers) and entry not in importers


def _reaches_for_engine(tree: FileTree, path: PurePosixPath) -> bool:
    """Whether the file was taken out of a course repository: it imports `..something` that is not here."""
    climbs = any(found.level == 2 for found in imports_of(tree.files[path].text))
    reached = imported_files([path], [TOP], tree.source, lambda found: found.level == 2).files
    return climbs and len(reached) == 1


def _module_stem(path: PurePosixPath) -> str:
    return path.parent.name if path.name == "__init__.py" else original_stem(path.name)


def is_build_copy(tree: FileTree, path: PurePosixPath) -> bool:
    """Whether setuptools or mutmut made the file."""
    return "/build/lib/" in f"/{path}" or ("mutants" in path.parts and "mutmut" in tree.files[path].text)


def _same(one: SubmittedFile, other: SubmittedFile) -> bool:
    """Equal code. A notebook also equals a script that holds all of its graded statements."""
    if one.graded and other.graded:
        return one.graded == other.graded
    one, other = (other, one) if other.graded else (one, other)
    modules = parse(one.text), parse(other.text)
    if one.data == other.data or modules[0] is None or modules[1] is None:
        return one.data == other.data
    if not one.cell_lines:
        return ast.dump(modules[0]) == ast.dump(modules[1])
    kept = [node for node in modules[0].body if not isinstance(node, ast.Import | ast.ImportFrom)]
    return set(one.graded or map(ast.dump, kept)) <= set(map(ast.dump, modules[1].body))
