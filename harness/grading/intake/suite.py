"""Finds this assignment's test files, and what they need in order to run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os.path import commonpath, normpath
from pathlib import PurePosixPath

from harness.calling.backends import BUNDLED
from harness.grading.intake.choosing import find_holders, is_named_as
from harness.grading.intake.entry import GradedModule
from harness.grading.intake.imports import Import, defines, imported_files, imports_of
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, is_test_name, original_stem
from harness.grading.intake.own_modules import OwnModule, names_for_pytest, trace_names
from harness.grading.intake.part_layout import PartLayout, import_path
from harness.grading.intake.tree import FileTree, SubmittedFile

_CHAPTER_FOLDER = re.compile(r"[a-z]+\d+[-_.]\d+[-_.][a-z]", re.IGNORECASE)
_HAS_TESTS = re.compile(r"^\s*def test", re.MULTILINE)
_QUOTED_PATH = re.compile(r"""["']([\w./ -]{1,200})["']""")
_LOADS_CODE = re.compile(r"\b(spec_from_file_location|SourceFileLoader|import_module|run_path|exec)\(")
_Modules = dict[PurePosixPath, OwnModule]


@dataclass(frozen=True)
class SuiteFiles:
    """A submission's test files, and those that they need."""

    tests: tuple[PurePosixPath, ...] = ()
    root: PurePosixPath | None = None
    support: tuple[PurePosixPath, ...] = ()  # data, and the code that the tests are seen to use
    import_roots: tuple[PurePosixPath, ...] = ()
    other_code: tuple[PurePosixPath, ...] = ()  # which they may load without an import statement
    own_modules: _Modules = field(default_factory=dict)
    engine_packages: dict[str, PurePosixPath] = field(default_factory=dict)  # each one's own __init__.py
    # What the tests import by a name that was lost when the files were handed in.
    lost_packages: dict[str, PurePosixPath] = field(default_factory=dict)  # where each one's files lie now
    lost_names: dict[str, str] = field(default_factory=dict)  # of a module, with a graded name in it
    start_in: PurePosixPath = field(default_factory=PurePosixPath)


def mentions_subject(text: str, layout: SubmissionLayout) -> bool:
    return _names_a_module(text, layout) or any(name in text for name in _graded_names(layout))


def find_suite(tree: FileTree, module: GradedModule | None, layout: SubmissionLayout) -> SuiteFiles:
    entry = module.path if module else None
    module_roots = [*module.import_roots, *module.path.parents] if module else []
    own = _own_modules(tree, entry, module_roots, layout)
    tests = _with_usable_names(tree, _this_chapters(tree, entry, own, layout))
    if module and not tree.files[module.path].cell_lines:
        tests += _tests_inside(tree, module.path, module.module_name, layout)
    if not tests:
        return SuiteFiles()
    folders = list(dict.fromkeys(folder for test in tests for folder in test.parents))
    starts = [*tests, *(path for folder in folders if (path := folder / "conftest.py") in tree.files)]
    # pytest.ini, PYTHONPATH or an editor may have put any folder on the path.
    elsewhere = sorted({folder for path in tree.sources() for folder in path.parents})
    roots = [*folders, *module_roots, *elsewhere]
    roots = [root for root in dict.fromkeys(roots) if root in folders or not _engine_path(root)]

    def source(path: PurePosixPath) -> str | None:
        return None if is_replaced(path, layout) else tree.source(path)

    used = imported_files(starts, roots, lambda path: "" if path in own else source(path)).files
    lost_packages, lost_names = _lost(tree, [path for path in used if path not in own], roots, layout)
    if not _imports_module(tree, used, own, layout):
        own |= _copies(tree, used, layout)
    else:
        lost_names = {}
    own |= _by_former_name(tree, used, entry, own)
    reached = imported_files([*starts, *(each.source for each in own.values())], roots, source)

    root = _common_folder(tests)
    root = next((folder for folder in root.parents if _is_chapter(folder.name, layout)), root)
    here = [path for path in tree.files if not _in_other_chapter(path, entry, layout)]
    data = [path for path in here if code_suffix(path.name) is None]
    near = [
        path
        for path in here
        if code_suffix(path.name) and not _is_test(tree, path) and not is_replaced(path, layout)
        if not _engine_path(path) or path.is_relative_to(root) or path.parent in folders
    ]
    home = _common_folder([*tests, *filter(None, [entry])])
    return SuiteFiles(
        tests=tuple(tests),
        root=root,
        support=tuple(sorted({*used, *data}.difference(tests, own))),
        import_roots=tuple(dict.fromkeys([*reached.roots, home, *filter(roots.__contains__, module_roots)])),
        other_code=tuple(sorted({*reached.files, *near}.difference(used, own))),
        own_modules=own,
        engine_packages=dict(_engine_packages(tree, layout)),
        lost_packages=lost_packages,
        lost_names=lost_names,
        start_in=_working_folder(tree, used, [home, *folders]),
    )


def _own_modules(
    tree: FileTree, entry: PurePosixPath | None, roots: Sequence[PurePosixPath], layout: SubmissionLayout
) -> _Modules:
    """The files that hold a graded name, or should."""
    if not isinstance(layout, PartLayout):
        own = trace_names(tree, entry, layout.graded_names, roots) if entry else {}
        for path in tree.sources():
            if path not in own and original_stem(path.name).lower() == layout.module:
                own[path] = OwnModule(path, {name: name for name in layout.graded_names})
        return own
    own = {}
    for target, holders in find_holders(FileTree(tree.files), layout, None).items():  # with no further notes
        named = [path for path in tree.sources() if is_named_as(path, target.file)]
        for start in dict.fromkeys(
            [*filter(None, [entry if target == layout.target else None]), *holders, *named]
        ):
            for path, found in trace_names(tree, start, [target.name], [*roots, *start.parents]).items():
                own.setdefault(path, found).names.update(found.names)
    return own


def _graded_names(layout: SubmissionLayout) -> tuple[str, ...]:
    return (*layout.graded_names, *layout.targets)


def _names_a_module(text: str, layout: SubmissionLayout) -> bool:
    return any(module in text.lower() for module in layout.modules)


def _is_of_a_module(found: Import, layout: SubmissionLayout) -> bool:
    return any(part.lower() in layout.modules for part in found.parts if part != found.name or part.islower())


def _common_folder(files: Sequence[PurePosixPath]) -> PurePosixPath:
    return PurePosixPath(commonpath([file.parent for file in files]))


def _engine_path(path: PurePosixPath) -> PurePosixPath | None:
    """From the course's package on, for what lies in it. The repository may have the same name."""
    starts = [index for index, part in enumerate(path.parts) if part in BUNDLED]
    return PurePosixPath(*path.parts[starts[-1] :]) if starts else None


def is_replaced(path: PurePosixPath, layout: SubmissionLayout) -> bool:
    """Whether the stand-in has this file, or a package of its name. Tests run on the stand-in."""
    if (inner := _engine_path(path)) is None:
        return False
    bundled = BUNDLED[inner.parts[0]]
    package = inner.parent if inner.name == "__init__.py" else inner.with_suffix("")
    is_package = layout.course_folder.is_relative_to(package) or (bundled / package).is_dir()
    return is_package or (bundled / inner).is_file()


def _engine_packages(tree: FileTree, layout: SubmissionLayout) -> Iterator[tuple[str, PurePosixPath]]:
    for path in tree.sources():
        inner = _engine_path(path)
        if inner and path.name == "__init__.py" and is_replaced(path, layout) and tree.files[path].data:
            yield ".".join(inner.parent.parts), path


def _tests_inside(
    tree: FileTree, path: PurePosixPath, module_name: str, layout: SubmissionLayout
) -> list[PurePosixPath]:
    """A test file that imports the tests which were written in the module itself."""
    if not (names := names_for_pytest(tree.files[path].text)):
        return []
    test = path.with_name(f"test_{layout.file_name}")
    while test in tree.files:
        test = test.with_stem(f"{test.stem}_inside")
    shown = tree.files[path].shown
    tree.files[test] = SubmittedFile(f"from {module_name} import {', '.join(names)}\n".encode(), shown)
    tree.notes.append(f"read the tests in {shown} as {test.name}")
    return [test]


def _imports_module(
    tree: FileTree, used: Sequence[PurePosixPath], own: _Modules, layout: SubmissionLayout
) -> bool:
    texts = [tree.files[path].text for path in used]
    by_statement = any(_is_of_a_module(found, layout) for text in texts for found in imports_of(text))
    by_call = any(_LOADS_CODE.search(text) and _names_a_module(text, layout) for text in texts)
    return by_statement or by_call or any(path in own for path in used)


def _copies(tree: FileTree, used: Sequence[PurePosixPath], layout: SubmissionLayout) -> _Modules:
    """Tests that never import the module test a copy of it: under another name, or pasted above them."""
    copies = {}
    for path in used:
        text = tree.files[path].text
        if any(defines(text, name) for name in layout.targets):
            names = {name: name for name in _graded_names(layout) if defines(text, name)}
            copies[path] = OwnModule(path, names)
    return copies


def _by_former_name(
    tree: FileTree, used: Sequence[PurePosixPath], entry: PurePosixPath | None, own: _Modules
) -> _Modules:
    """The module was renamed to be graded, and the tests load it by the name of its file."""
    if entry is None:
        return {}
    former = f"{original_stem(PurePosixPath(tree.files[entry].shown).name)}.py"
    is_named = former != entry.name and any(former in tree.files[path].text for path in used)
    is_free = is_named and entry.with_name(former) not in tree.files
    return {entry.with_name(former): own[entry]} if is_free else {}


def _lost(
    tree: FileTree, used: Sequence[PurePosixPath], roots: Sequence[PurePosixPath], layout: SubmissionLayout
) -> tuple[dict[str, PurePosixPath], dict[str, str]]:
    """A course platform flattens `src/additive.py`, and a student renames the module to hand it in."""
    homes = {path.stem: path.parent for path in reversed(tree.sources()) if not _engine_path(path)}
    tops = {
        path.relative_to(root).parts[0].removesuffix(".py")
        for path in tree.sources()
        for root in set(path.parents).intersection(roots)
    }
    packages, names = {}, {}
    texts = [tree.files[path].text for path in used]
    for text, found in [(each, found) for each in texts for found in imports_of(each)]:
        if found.top in BUNDLED:
            continue
        inner = [index for index, part in enumerate(found.parts) if index and part in homes]
        for index in range(inner[0] if inner else 0):
            packages[".".join(found.parts[: index + 1])] = homes[found.parts[inner[0]]]
        given = [
            name for name in layout.targets if found.name in (name, "*") or f"{found.bound}.{name}" in text
        ]
        if given and not inner and found.top and found.top not in tops:
            names[found.module] = given[0]
    return packages, names


def _working_folder(
    tree: FileTree, used: Sequence[PurePosixPath], folders: Sequence[PurePosixPath]
) -> PurePosixPath:
    """The first of `folders` from which the most paths in the tests lead to something."""
    quoted = {path for file in used for path in _QUOTED_PATH.findall(tree.files[file].text)}
    present = {str(each) for path in tree.files for each in (path, *path.parents[:-1])}
    quoted = {path for path in quoted if path.strip("./")}
    return max(folders, key=lambda folder: sum(normpath(folder / path) in present for path in quoted))


def _this_chapters(
    tree: FileTree, entry: PurePosixPath | None, own: _Modules, layout: SubmissionLayout
) -> list[PurePosixPath]:
    tests = [path for path in tree.sources() if path not in own and _is_test(tree, path)]
    tests = [test for test in tests if "mutants" not in test.parts] or tests
    if in_folder := [test for test in tests if any(_is_chapter(part, layout) for part in test.parent.parts)]:
        return in_folder
    tests = [test for test in tests if not _in_other_chapter(test, entry, layout)]
    if relevant := [test for test in tests if _is_about_subject(tree, test, own, layout)]:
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
    return bool(name) and re.sub(r"[_.]", "-", name.lower()) == re.sub(
        r"[_.]", "-", layout.tests_folder.lower()
    )


def _in_other_chapter(path: PurePosixPath, entry: PurePosixPath | None, layout: SubmissionLayout) -> bool:
    return bool(layout.tests_folder) and any(
        _CHAPTER_FOLDER.match(folder.name) and layout.module not in folder.name.lower()
        for folder in path.parents
        if folder.parent.name == "tests" and not (entry and folder in entry.parents)
    )


def _is_about_subject(tree: FileTree, test: PurePosixPath, own: _Modules, layout: SubmissionLayout) -> bool:
    def outside_engine(found: Import) -> bool:
        return found.top not in BUNDLED

    roots = [*test.parents, *(path.parent for path in own)]
    used = imported_files([test], roots, tree.source, outside_engine).files
    if len(used) == 1:  # it may get the module from a fixture
        conftests = [path for folder in test.parents if (path := folder / "conftest.py") in tree.files]
        used = imported_files([test, *conftests], roots, tree.source, outside_engine).files
    graded = [*own]
    if isinstance(layout, PartLayout):  # a mutant may be in a file that a part is built on
        graded = imported_files(own, [*roots, *test.parents], tree.source, outside_engine).files
    reaches = any(path in own or (path in graded and path.stem != "__init__") for path in used)
    if reaches or _names_a_module(test.name, layout):
        return True
    texts = [tree.files[path].text for path in used]
    packages = (
        [import_path(part.file).parent.parts[:1] for part in layout.parts]
        if isinstance(layout, PartLayout)
        else []
    )
    names = [*layout.modules, *(name for top in packages for name in top if not own and name not in BUNDLED)]
    imports_module = re.compile(rf"(?im)^\s*(?:from|import)\s.*\b({'|'.join(map(re.escape, names))})\b")
    return any(imports_module.search(text) or any(name in text for name in layout.targets) for text in texts)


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
