"""Finds this chapter's test files, and what they need in order to run."""

import re
from dataclasses import dataclass
from os.path import commonpath
from pathlib import PurePosixPath

from harness.grading.intake.imports import Import, imported_files
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, is_test_name, original_stem
from harness.grading.intake.tree import FileTree

_CHAPTER_FOLDER = re.compile(r"[a-z]+\d+[-_.]\d+[-_.][a-z]", re.IGNORECASE)
_HAS_TESTS = re.compile(r"^\s*def test", re.MULTILINE)


@dataclass(frozen=True)
class SuiteFiles:
    """A submission's test files, and those that they need."""

    tests: tuple[PurePosixPath, ...] = ()
    root: PurePosixPath | None = None
    support: tuple[PurePosixPath, ...] = ()
    import_roots: tuple[PurePosixPath, ...] = ()


def mentions_subject(text: str, layout: SubmissionLayout) -> bool:
    return layout.module in text.lower() or any(name in text for name in layout.graded_names)


def find_suite(tree: FileTree, entry: PurePosixPath | None, layout: SubmissionLayout) -> SuiteFiles:
    tests = _with_usable_names(tree, _this_chapters(tree, entry, layout))
    if not tests:
        return SuiteFiles()
    root = PurePosixPath(commonpath([test.parent for test in tests]))
    root = next((folder for folder in root.parents if _is_chapter(folder.name, layout)), root)
    folders = list(dict.fromkeys(folder for test in tests for folder in test.parents))
    conftests = [folder / "conftest.py" for folder in folders if folder / "conftest.py" in tree.files]

    def is_support(path: PurePosixPath) -> bool:
        is_subject = path == entry or original_stem(path.name).lower() == layout.module
        below_root = path.parts[len(root.parts) * (layout.engine in root.parts) :]
        return not is_subject and layout.engine not in below_root

    roots = [*folders, *([entry.parent] if entry else [])]
    reached = imported_files(
        [*tests, *conftests], roots, lambda path: tree.source(path) if is_support(path) else None
    )
    packages = [folder / "__init__.py" for folder in folders if folder.is_relative_to(root)]
    # Data may be anywhere. Code under the tests' own folder may be loaded without an import statement.
    has_own_folder = entry is None or not entry.is_relative_to(root)
    extras = [
        path
        for path in tree.files
        if code_suffix(path.name) is None
        or (has_own_folder and path.is_relative_to(root) and not _is_test(tree, path))
        or (has_own_folder and path in packages)
        if not _in_other_chapter(path, entry, layout)
    ]
    support = sorted(filter(is_support, {*reached.files, *extras} - set(tests)))
    return SuiteFiles(tuple(tests), root, tuple(support), tuple(reached.roots))


def _this_chapters(
    tree: FileTree, entry: PurePosixPath | None, layout: SubmissionLayout
) -> list[PurePosixPath]:
    tests = [path for path in tree.sources() if path != entry and _is_test(tree, path)]
    tests = [test for test in tests if "mutants" not in test.parts] or tests
    if in_folder := [test for test in tests if any(_is_chapter(part, layout) for part in test.parent.parts)]:
        return in_folder
    tests = [test for test in tests if not _in_other_chapter(test, entry, layout)]
    if relevant := [test for test in tests if _is_about_subject(tree, test, layout)]:
        return relevant
    if entry is None or layout.course_base(entry) is not None:
        return []
    # Tests that never touch the module are still this student's tests, unless they test another one.
    nearby = [test for test in tests if test.parent == entry.parent or entry.parent / "tests" in test.parents]
    return [test for test in nearby if len(imported_files([test], test.parents, tree.source).files) == 1]


def _is_test(tree: FileTree, path: PurePosixPath) -> bool:
    """By pytest's own patterns, or by a name like them on a file that has tests in it."""
    stem = original_stem(path.name).lower()
    looks_alike = is_test_name(path.name) or stem.startswith("test")
    return _is_collected(stem) or (looks_alike and bool(_HAS_TESTS.search(tree.files[path].text)))


def _is_collected(stem: str) -> bool:
    return stem.startswith("test_") or stem.endswith("_test")


def _is_chapter(name: str, layout: SubmissionLayout) -> bool:
    return re.sub(r"[_.]", "-", name.lower()) == re.sub(r"[_.]", "-", layout.tests_folder.lower())


def _in_other_chapter(path: PurePosixPath, entry: PurePosixPath | None, layout: SubmissionLayout) -> bool:
    return any(
        _CHAPTER_FOLDER.match(folder.name) and layout.module not in folder.name.lower()
        for folder in path.parents
        if folder.parent.name == "tests" and not (entry and folder in entry.parents)
    )


def _is_about_subject(tree: FileTree, test: PurePosixPath, layout: SubmissionLayout) -> bool:
    def outside_engine(found: Import) -> bool:
        return found.top != layout.engine

    own = imported_files([test], test.parents, tree.source, outside_engine).files
    if layout.module in test.name.lower():
        return True
    texts = [tree.files[path].text for path in own]
    if len(own) == 1:  # it may get the module from a fixture
        texts += [tree.source(folder / "conftest.py") or "" for folder in test.parents]
    imports_module = re.compile(rf"^\s*(?:from|import)\s.*\b{re.escape(layout.module)}\b", re.MULTILINE)
    return any(imports_module.search(text) or layout.class_name in text for text in texts)


def _with_usable_names(tree: FileTree, tests: list[PurePosixPath]) -> list[PurePosixPath]:
    """Drops exact copies, and renames a file that pytest would not collect or could not import."""
    usable = []
    seen = set()
    for test in sorted(tests, key=lambda test: (len(test.parts), len(test.name), test)):
        file = tree.files[test]
        if (original_stem(test.name), file.data) in seen:
            del tree.files[test]
            continue
        seen.add((original_stem(test.name), file.data))
        stem = re.sub(r"\W+", "_", test.name.rpartition(".")[0]).strip("_")
        target = test.with_name(f"{stem if _is_collected(stem) else f'test_{stem}'}.py")
        while target != test and target in tree.files:
            target = target.with_stem(f"test_{target.stem}")
        tree.move(test, target)
        usable.append(target)
    return sorted(usable)
