"""Finds the folder whose entries are the submissions, and says why each entry that is not one is not."""

from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness.base.errors import UsageError
from harness.grading.cohort.contents import holds_work, rivals
from harness.grading.cohort.hand_in import some_of
from harness.grading.cohort.listing import EXPORT_BYTES, ExportItem, children
from harness.grading.cohort.platforms import platform_of
from harness.grading.cohort.submitters import METADATA_FILE
from harness.grading.intake import limits
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.names import code_suffix, is_junk, is_test_name, original_stem, printable

_REMARKS = ("readme", "readme.txt", "readme.md")
_SHEETS = (".csv", ".xlsx")
_PROJECT_PARTS = {"tests", "test", "src", "python", "build", "mutants", "notebooks", "pyproject.toml"}
_COPIES = ("__MACOSX", "._", ".ipynb_checkpoints", ".Trash")  # hold copies of what lies beside them


@dataclass
class Level:
    """The entries of one folder that may be submissions."""

    path: str  # from the top, with a closing slash
    items: list[ExportItem] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # the reason by path, here and on the way here


@dataclass(frozen=True)
class ClassFinder:
    """Looks through wrapping folders and zips, but not into the work of a class of one."""

    layout: SubmissionLayout
    skipped: Collection[Path]
    platform: str | None  # with one, nothing is unclear

    def find(self, top: ExportItem, stack: ExitStack) -> Level:
        level = first = self._open(top, stack, Level(""), "")
        for _ in range(2 * limits.NESTING):
            if any(platform_of(item, self.platform) for item in level.items):
                return level
            if not (wrapper := self._wrapper(level)):
                break
            try:
                level = self._open(wrapper, stack, level, f"{level.path}{printable(wrapper.name)}/")
            except UsageError:  # then it is one student's archive, and their row gives the cause
                break
        if level is first or (len(level.items) > 1 and not self._is_project(level)):
            return level
        # Someone's folder may be called `test`, or their file by the module's own name.
        holders = self._holders(level)
        others = [item for item in holders if not self._is_project_part(item)]
        if self._are_several(others):
            return level
        if others and self._are_several(holders) and not self.platform:
            raise UsageError(
                f"{level.path} holds {some_of(item.name for item in holders)}, which may be the work of one "
                "student or of several. If of one, add `--platform folder`. If of several, name that folder "
                "itself, unpacked."
            )
        return first

    def _open(
        self, container: ExportItem, stack: ExitStack, above: Level, path: str, room: int = EXPORT_BYTES
    ) -> Level:
        level = Level(path, left_out=dict(above.left_out))
        for item in (item for item in above.items if item is not container):
            level.left_out[above.path + printable(item.name)] = "it lies beside the class, and holds no work"
        for item in children(container, stack, self.skipped, room):
            if reason := self._why_left_out(item):
                level.left_out[path + printable(item.name)] = reason
            else:
                level.items.append(item)
        return level

    def _why_left_out(self, item: ExportItem) -> str:
        if item.is_skipped:
            return "it is the assignment's own, or holds results"
        if item.name.startswith(_COPIES):
            return "a tool made it"
        if platform_of(item, self.platform) or (item.file and item.file.escapes):
            return ""
        if is_junk(item.name) and not holds_work(item, self.layout):
            return f"it is hidden or a tool made it, and it holds no {self.layout.file_name}"
        if item.file and item.name.lower().endswith((*_REMARKS, *_SHEETS)) and not item.opens:
            return "it is a note or a spreadsheet"
        return ""

    def _wrapper(self, level: Level) -> ExportItem | None:
        """The one entry that the class may be in. Raises UsageError if a class would get one row."""
        containers = [item for item in level.items if item.opens]
        if len(level.items) == 1:
            return next(iter(containers), None)
        has_others = len(containers) > 1 or any(code_suffix(item.name) for item in level.items)
        if self.platform == "folder" and has_others:
            return None
        working = [item for item in level.items if holds_work(item, self.layout)]
        exports = [item for item in working if self._inside(item, self._is_export)]
        are_sections = not exports and all(self._inside(item, self._is_section) for item in working)
        if not (classes := working if are_sections else exports):
            return None
        if len(working) == 1 and (exports or not has_others):
            return classes[0]
        raise UsageError(
            f"The work of several students seems to be in {some_of(level.path + c.name for c in classes)}, "
            "beside other entries. Grade one class at a time, or put all the submissions in one folder. If "
            "each entry is one student's, add `--platform folder`."
        )

    def _inside(self, item: ExportItem, question: Callable[[Level], bool]) -> bool:
        """Asks it of the first level in the item that has more than one entry."""
        with ExitStack() as stack, suppress(UsageError):
            for _ in range(limits.NESTING):
                if not item.opens:
                    break
                level = self._open(item, stack, Level(""), "", limits.UNPACKED_BYTES)
                if len(level.items) != 1:
                    return question(level)
                item = level.items[0]
        return False

    def _is_export(self, level: Level) -> bool:
        named = [item for item in level.items if platform_of(item, self.platform)]
        if 2 * len(named) <= len(level.items):
            return False
        owners = {item.name.partition("_")[0] for item in named if holds_work(item, self.layout)}
        return len(owners) > 1 or any(item.name == METADATA_FILE for item in named)

    def _is_section(self, level: Level) -> bool:
        return self._are_several([item for item in self._holders(level) if not self._is_project_part(item)])

    def _are_several(self, holders: list[ExportItem]) -> bool:
        """Whether they look like the work of more than one student."""
        return len(holders) > 1 and len(rivals(holders, self.layout)) > 1

    def _is_project(self, level: Level) -> bool:
        if any(map(self._is_project_part, level.items)):
            return True
        holders = self._holders(level)
        return len(holders) > 1 and all(item.file for item in holders) and not self._are_several(holders)

    def _is_project_part(self, item: ExportItem) -> bool:
        if item.name in (*_PROJECT_PARTS, *self.layout.project_names):
            return True
        return bool(item.file) and (
            original_stem(item.name).lower() in self.layout.modules or is_test_name(item.name)
        )

    def _holders(self, level: Level) -> list[ExportItem]:
        """The entries that hold work. A notebook beside the module is taken for the same student's."""
        holders = [item for item in level.items if holds_work(item, self.layout)]
        notebooks = [item for item in holders if item.file and code_suffix(item.name) == ".ipynb"]
        return [item for item in holders if len(notebooks) > 1 or item not in notebooks]
