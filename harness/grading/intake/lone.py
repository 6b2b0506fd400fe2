"""Reads a lone file with what belongs to it, and nothing else from the folder that it lies in."""

from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath

from harness.base.text import decode_source
from harness.calling.backends import BUNDLED
from harness.grading.intake import limits
from harness.grading.intake.archives import ArchiveMember, has_archive_name
from harness.grading.intake.collect import TOP, Collector, walk
from harness.grading.intake.imports import defines, imported_files, imports_of
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import (
    code_suffix,
    importable_stem,
    is_junk,
    is_test_name,
    original_stem,
    printable,
)
from harness.grading.intake.notebooks import expand_notebooks
from harness.grading.intake.part_layout import PartLayout, folder_above, import_path
from harness.grading.intake.searching import is_library, path_hints, quoted_paths
from harness.grading.intake.suite import mentions_subject


def collect_lone(path: Path, collector: Collector, layout: SubmissionLayout) -> PurePosixPath | None:
    """Returns the file's place in the tree when it is the module to grade, whatever else is there."""
    member = ArchiveMember.on_disk(path.name, path)
    text = decode_source(member.read(limits.SOURCE_BYTES))
    suffix = _suffix_by_content(path.name, text, layout)
    if suffix is None:
        collector.tree.left_out.append(
            f"{printable(path.name)} is not Python source, a notebook or an archive"
        )
        return None
    folder = path.parent.resolve()
    base = _import_base(folder / path.name, text if suffix == ".py" else "", layout)
    place = PurePosixPath(folder.relative_to(base).as_posix())
    own = place / (path.name if code_suffix(path.name) == suffix else f"{path.stem}{suffix}")
    collector.add_code(member, own, printable(place / path.name))
    neighbours = _Neighbours(base, collector, layout)
    if isinstance(layout, PartLayout):
        neighbours.add_other_parts(place / path.name, layout)
    if path.name in _file_names(layout):
        neighbours.add_tests(place, layout)
    expand_notebooks(collector.tree, layout)
    looks_like_it = any(defines(text, name) for name in layout.targets) or not is_test_name(path.name)
    staged = collector.tree.files.get(own)
    is_module = (
        staged
        and looks_like_it
        and (not staged.cell_lines or any(name in staged.text for name in layout.targets))
    )
    neighbours.add_imports(place)
    neighbours.add_data(place)
    # The back end imports parts of the engine that the module does not, and they must be of one make.
    if layout.engine in BUNDLED and any(file.parts[0] == layout.engine for file in collector.tree.files):
        neighbours.add_folder(PurePosixPath(layout.engine))
    return own if is_module else None


def _file_names(layout: SubmissionLayout) -> list[str]:
    return [part.file.name for part in layout.parts] if isinstance(layout, PartLayout) else [layout.file_name]


def _suffix_by_content(name: str, text: str, layout: SubmissionLayout) -> str | None:
    if text.lstrip().startswith("{") and ('"cell_type"' in text or '"nbformat"' in text):
        return ".ipynb"
    is_source = "\0" not in text and (any(defines(text, name) for name in layout.targets) or imports_of(text))
    return code_suffix(name) or (".py" if is_source else None)


def _import_base(path: Path, text: str, layout: SubmissionLayout) -> Path:
    """The folder above the file's package, or its own folder when it is in none."""
    whole = PurePosixPath(path.as_posix())
    for file in (part.file for part in layout.parts) if isinstance(layout, PartLayout) else ():
        endings = [each.parent for each in (file, import_path(file)) if each.parent.parts]
        if top := next(filter(None, (folder_above(whole.parent, ending) for ending in endings)), None):
            return Path(top)
    if course_base := layout.course_base(whole):
        return Path(course_base)
    base = path.parent
    if any(imported.level or imported.top == base.name for imported in imports_of(text)):
        while (base / "__init__.py").is_file() and base != base.parent:
            base = base.parent
    return base


class _Neighbours:
    """Adds files from around the lone file to the tree, as they are asked for."""

    def __init__(self, base: Path, collector: Collector, layout: SubmissionLayout) -> None:
        self._base, self._layout = base, layout
        self._collector = collector
        self._listing = cache(self._sources_in)

    def source(self, path: PurePosixPath) -> str | None:
        tree = self._collector.tree
        if path not in tree.files:
            listing = self._listing(path.parent)
            copies = [name for name in listing if importable_stem(name) == path.stem]
            copies = [name for name in copies if code_suffix(name) == ".py"] or copies
            name = path.name if path.name in listing else copies[0] if len(copies) == 1 else None
            if name:
                own = path.with_suffix(code_suffix(name) or "")
                self._collector.add_code(listing[name], own, printable(path.with_name(name)), is_helper=True)
                expand_notebooks(tree, self._layout)
        return tree.source(path)

    def add_other_parts(self, own: PurePosixPath, layout: PartLayout) -> None:
        """Only by their exact names, beside a file with its own: other files may be other students'."""
        if own.name in _file_names(layout):
            for file in (part.file for part in layout.parts):
                for path in (file, import_path(file), own.with_name(file.name)):
                    if path.name in self._listing(path.parent) and self.source(path) is not None:
                        break
        for module in filter(None, (name.rpartition(":")[0] for name in layout.also_used)):
            self.source(PurePosixPath(f"{module.replace('.', '/')}.py"))

    def add_imports(self, place: PurePosixPath) -> None:
        """Also looks in the folders under `place` that the code puts on `sys.path`."""
        tree, roots, count = self._collector.tree, [TOP, place], 0
        roots += [TOP / "src"] * (isinstance(self._layout, PartLayout) and place != TOP)
        while count < (count := len(tree.files)):
            for path in tree.sources():
                for hint in path_hints(tree.files[path].whole or tree.files[path].text):
                    parts = [part for part in hint.folder.parts if part not in ("/", "..")]
                    ends = (place.joinpath(*parts[start:]) for start in range(len(parts)))
                    for folder in [end for end in ends if self._is(Path.is_dir, end)][:1]:
                        roots.insert(0 if hint.goes_first else len(roots), folder)
            for _, found in imported_files(tree.sources(), roots, self.source).missing:
                if found.required and not is_library(found):
                    for part in found.parts[1:]:  # the folder around it may have another name here
                        self.source(place / f"{part}.py")

    def add_data(self, place: PurePosixPath) -> None:
        """The small files that the code names."""
        tree = self._collector.tree
        quoted = {place / name for path in tree.sources() for name in quoted_paths(tree.files[path].text)}
        for path in sorted(quoted - tree.files.keys()):
            is_data = not (
                code_suffix(path.name) or has_archive_name(path.name) or any(map(is_junk, path.parts))
            )
            if is_data and self._is(Path.is_file, path):
                self._collector.add_members([ArchiveMember.on_disk(str(path), self._base / path)])

    def add_folder(self, folder: PurePosixPath) -> None:
        tree = self._collector.tree
        if (self._base / folder).is_dir() and self._is_inside(self._base / folder):
            members = walk(self._base / folder, tree.left_out, self._base, self._collector.hidden)
            new = [member for member in members if folder / member.path not in tree.files]
            self._collector.add_members(new, folder, f"{printable(folder)}/")

    def add_tests(self, place: PurePosixPath, layout: SubmissionLayout) -> None:
        for name, member in self._listing(place).items():
            is_suite = is_test_name(name) or original_stem(name) in ("conftest", "tests")
            is_suite &= code_suffix(name) == ".py"
            if is_suite and mentions_subject(name + decode_source(member.read(limits.SOURCE_BYTES)), layout):
                self._collector.add_code(member, place / name, printable(place / name))
        for folder in dict.fromkeys([TOP, place]):
            self.add_folder(folder / "tests")
            if any(is_test_name(path.name) for path in self._collector.tree.files):
                self.source(folder / "conftest.py")

    def _sources_in(self, folder: PurePosixPath) -> dict[str, ArchiveMember]:
        try:
            paths = sorted((self._base / folder).iterdir())
        except OSError:
            return {}
        return {
            path.name: ArchiveMember.on_disk(path.name, path)
            for path in paths
            if code_suffix(path.name) and not is_junk(path.name)
            if path.is_file() and self._is_inside(path)
        }

    def _is(self, kind: Callable[[Path], bool], path: PurePosixPath) -> bool:
        try:
            return kind(self._base / path) and self._is_inside(self._base / path)
        except (OSError, ValueError):  # the name is any string of the student's
            return False

    def _is_inside(self, path: Path) -> bool:
        real = path.resolve()
        return real.is_relative_to(self._base) and not any(map(real.is_relative_to, self._collector.hidden))
