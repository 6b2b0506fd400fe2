"""Tells from source text which library a submission is written on. The surest evidence goes first."""

import ast
import re
from collections.abc import Iterable
from pathlib import PurePosixPath

from harness.calling.backends import BUNDLED, PLAIN, frameworks_among
from harness.grading.intake import imports
from harness.grading.intake.entry import GradedModule
from harness.grading.intake.imports import Import, bare_code, defines, imported_files, imports_in, imports_of
from harness.grading.intake.layout import WITH_REFERENCES, SubmissionLayout
from harness.grading.intake.suite import SuiteFiles
from harness.grading.intake.tree import FileTree


def detect_flavour(
    tree: FileTree, entry: GradedModule | None, suite: SuiteFiles, layout: SubmissionLayout
) -> str:
    if entry and (from_code := _from_code(tree, entry, layout)):
        return from_code
    test_files = [*suite.tests, *(path for path in suite.support if path.suffix == ".py")]
    if from_tests := _library(_imports(tree, test_files), layout):
        return from_tests
    uses_numpy = entry and any(found.top == PLAIN.name for found in _imports(tree, [entry.path]))
    return PLAIN.name if uses_numpy else layout.flavour


def frameworks_of(tree: FileTree, entry: GradedModule) -> list[str]:
    """The frameworks that a module always imports, itself or through its helpers. The likeliest is first."""
    own = imported_files([entry.path], entry.import_roots, tree.source).files
    tops = {*entry.path.parts, *(found.top for found in _imports(tree, own) if found.required)}
    return sorted(frameworks_among(tops), key=lambda name: name not in BUNDLED)


def _from_code(tree: FileTree, entry: GradedModule, layout: SubmissionLayout) -> str | None:
    in_course = layout.course_base(entry.path) is not None

    def is_own(found: Import) -> bool:
        return found.required and found.top != layout.engine

    own = imported_files([entry.path], entry.import_roots, tree.source, is_own).files
    texts = [tree.files[path].text for path in own]
    text = next((text for text in texts if defines(text, layout.class_name)), texts[0])
    header = re.search(rf"\bclass\s+{layout.class_name}\s*\(\s*(\w+)", bare_code(text))
    base = header[1] if header and header[1] != "object" else None
    by_base = _library((found for found in imports_of(text) if found.bound == base), layout)
    # Only the numpy contract has the student write these two.
    by_hand = all(any(defines(source, name) for source in texts) for name in ("backward", "state_dict"))
    classes = [node for node in getattr(imports.parse(text), "body", []) if isinstance(node, ast.ClassDef)]
    return (
        by_base
        or (PLAIN.name if by_hand and base is None else None)
        or _library((found for found in imports_of(text) if found.required), layout)
        or (layout.flavour if in_course and any(found.level == 2 for found in imports_of(text)) else None)
        or _library((found for found in _imports(tree, own) if found.required), layout)
        or (PLAIN.name if by_hand else None)
        or _library((found for node in classes for found in imports_in(node)), layout)
        or (layout.flavour if in_course else None)
    )


def _imports(tree: FileTree, paths: Iterable[PurePosixPath]) -> list[Import]:
    return [found for path in paths for found in imports_of(tree.files[path].text)]


def _library(imported: Iterable[Import], layout: SubmissionLayout) -> str | None:
    """Work on the course's engine often checks itself against torch, and never the other way round."""
    tops = {found.top for found in imported}
    others = (name for name in frameworks_among(tops) if name in WITH_REFERENCES and name != PLAIN.name)
    return layout.flavour if layout.engine in tops else next(others, None)
