"""A student's work, copied into a private folder and described."""

import errno
import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from harness.base.errors import HarnessError, UsageError
from harness.calling.backends import FRAMEWORKS
from harness.grading.intake import limits
from harness.grading.intake.archives import has_archive_name, is_archive, readable, refusal
from harness.grading.intake.arranging import arrange
from harness.grading.intake.choosing import find_holders, set_aside_course_files, why_not_found
from harness.grading.intake.collect import TOP, Collector, walk
from harness.grading.intake.entry import GradedModule, candidates, listed, place, problem, restore_names
from harness.grading.intake.flavour import detect_flavour, frameworks_of
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.lone import collect_lone
from harness.grading.intake.names import own_stem, printable
from harness.grading.intake.notebooks import expand_notebooks
from harness.grading.intake.part_layout import PartLayout
from harness.grading.intake.suite import SuiteFiles, find_suite
from harness.grading.intake.tree import CellLine, FileTree
from harness.grading.intake.unused_imports import guard_unused_imports
from harness.sandbox.removing import remove

_BAD_NAME = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)


@dataclass(frozen=True)
class Submission:
    """Every path is absolute and inside `root`, where all Python source is UTF-8."""

    name: str
    root: Path  # holds this student's files only, and is removed on leaving `open_submission`
    entry: Path | None
    problem: str  # the cause and the fix when `entry` is None, else empty
    flavour: str
    module_name: str
    import_roots: tuple[Path, ...]
    start_in: Path | None  # the working directory, for code that opens its own files by a relative path
    tests: tuple[Path, ...]
    suite: SuiteFiles  # the tests and what they need, by paths relative to `root`
    digest: str
    notes: tuple[str, ...]
    origins: Mapping[Path, tuple[str, tuple[CellLine, ...]]] = field(repr=False)  # of the student's own files
    supplied: tuple[Path, ...] = ()  # the course's files

    def shown(self, file: Path | str, line: int) -> tuple[str, int]:
        """A place as the student knows it: ("model (1).py", 12), or ("work.ipynb, cell 3", 2).

        `file` is inside `root` or relative to it. Any other file keeps its bare name.
        """
        name, cell_lines = self.origins.get(self.root / file, (Path(file).name, ()))
        if not cell_lines or line < 1:
            return name, line
        cell, line = cell_lines[min(line, len(cell_lines)) - 1]
        return f"{name}, cell {cell}" if cell else name, line


@contextmanager
def open_submission(path: Path, layout: SubmissionLayout, flavour: str | None = None) -> Iterator[Submission]:
    """Stages a file, folder, archive or notebook. Raises UsageError when it cannot be read."""
    if flavour not in (None, *FRAMEWORKS):
        raise UsageError(f"There is no flavour {flavour!r}. Choose one of {', '.join(FRAMEWORKS)}.")
    name = printable(path.name if path.name not in ("", "..") else path.resolve().name)
    tree, named = _collect(path, name, layout)
    expand_notebooks(tree, layout)
    entry, cause = (
        _find_part(tree, named, layout) if isinstance(layout, PartLayout) else _find(tree, named, layout)
    )
    supplied = {path: tree.files.pop(path) for path, file in list(tree.files.items()) if file.is_supplied}
    suite = find_suite(tree, entry, layout)
    origins = {path: (file.shown, file.cell_lines) for path, file in tree.files.items()}
    tree.files = supplied | tree.files
    if entry and isinstance(layout, PartLayout) and len(layout.parts) > 1:
        guard_unused_imports(tree, entry, layout)
    notes = (*tree.notes, *([f"left out: {listed(tree.left_out, '; ')}"] if entry and tree.left_out else []))
    if isinstance(layout, PartLayout):
        used = frameworks_of(tree, entry) if entry else []
        detected = flavour if flavour and flavour in used else next(iter(used), flavour or layout.flavour)
    else:
        detected = detect_flavour(tree, entry, suite, layout)
    if entry and flavour not in (None, detected):
        notes = (*notes, f"the assignment asks for {flavour}, and this code looks like {detected}")
    flavour = flavour or detected
    with tempfile.TemporaryDirectory(prefix="harness-submission-", ignore_cleanup_errors=True) as folder:
        root = Path(folder).resolve()
        _write(tree, root, name)
        yield Submission(
            name=name,
            root=root,
            entry=root / entry.path if entry else None,
            problem=cause,
            flavour=flavour,
            module_name=entry.module_name if entry else layout.module,
            import_roots=tuple(root / base for base in (entry.import_roots if entry else [TOP])),
            start_in=None if not entry or entry.start_in is None else root / entry.start_in,
            tests=tuple(root / test for test in suite.tests),
            suite=suite,
            digest=_digest(tree, (cause, *notes)),
            notes=notes,
            origins={root / path: origin for path, origin in origins.items()},
            supplied=tuple(root / path for path in supplied if path not in origins),
        )


def _find(
    tree: FileTree, named: PurePosixPath | None, layout: SubmissionLayout
) -> tuple[GradedModule | None, str]:
    """The module to grade, or why there is none."""
    found = [named] if named else candidates(tree, layout)
    restore_names(tree, keep=found)
    return (place(tree, found[0], layout), "") if len(found) == 1 else (None, problem(tree, found, layout))


def _find_part(
    tree: FileTree, named: PurePosixPath | None, layout: PartLayout
) -> tuple[GradedModule | None, str]:
    set_aside_course_files(tree, layout)
    holders = find_holders(tree, layout, named if named in tree.files else None)
    found = holders[layout.target]
    cause = "" if len(found) == 1 else why_not_found(tree, found, layout)
    restore_names(tree, keep=[path for paths in holders.values() for path in paths], stem_of=own_stem)
    return arrange(tree, holders, layout), cause


def _collect(path: Path, name: str, layout: SubmissionLayout) -> tuple[FileTree, PurePosixPath | None]:
    """The files, and the module among them if the path itself named it."""
    private = layout.private if isinstance(layout, PartLayout) else ()
    # An instructor may name their own solution, to grade that.
    collector = Collector(name, layout, [each for each in private if not path.resolve().is_relative_to(each)])
    with readable(name):
        if path.is_dir():
            under = TOP / name if name == layout.engine else TOP
            collector.add_members(walk(path, collector.tree.left_out, hidden=collector.hidden), under)
            return collector.tree, None
        if not path.is_file():
            state = "is not a plain file or a folder" if path.exists() else "does not exist"
            raise UsageError(f"{printable(path)} {state}. Name a file, a folder, a zip or a notebook.")
        with path.open("rb") as stream:
            head = stream.read(limits.HEAD_BYTES)
            if has_archive_name(name) or is_archive(name, head):
                stream.seek(0)
                collector.add_archive(name, stream)
                return collector.tree, None
        return collector.tree, collect_lone(path, collector, layout)


def _write(tree: FileTree, root: Path, name: str) -> None:
    for path, file in tree.files.items():
        with saving(name, file.shown):
            (root / path.parent).mkdir(parents=True, exist_ok=True)
            (root / path).write_bytes(file.data)


@contextmanager
def saving(submission: str, file: str) -> Iterator[None]:
    """Tells a name that no file can have, which is the student's to fix, from a full disk, which is not."""
    try:
        yield
    except OSError as error:
        if error.errno in _BAD_NAME:
            reason = f"{printable(file)} cannot be saved under its name ({error.strerror})"
            raise refusal(submission, reason) from error
        raise HarnessError(f"Cannot make a working copy of the submission: {error}") from error


def _digest(tree: FileTree, remarks: tuple[str, ...]) -> str:
    """Covers all that a report can depend on, the names that it shows included."""
    digest = hashlib.sha256(ascii(remarks).encode())
    for path, file in sorted(tree.files.items()):
        digest.update(ascii((str(path), file.shown, file.cell_lines, len(file.data))).encode())
        digest.update(file.data)
    return digest.hexdigest()


@contextmanager
def restoring(submission: Submission) -> Iterator[None]:
    """Undoes what the code does to the files that were handed in, before the tests read them."""
    originals = {path: path.read_bytes() for path in (*submission.origins, *submission.supplied)}
    yield
    if not submission.root.is_dir():
        raise HarnessError("The working copy of the submission was removed from the temporary folder.")
    for path, data in originals.items():
        if not path.is_file() or path.read_bytes() != data:
            remove(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(data)
