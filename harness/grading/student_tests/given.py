"""The files and environment variables that an assignment gives to students' tests."""

import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from harness.base.closing import Closing
from harness.grading.assignment_keys import GivenToTests


class GivenFiles(Closing):
    """One copy serves every worker of a suite, which may read it and not change it."""

    def __init__(self, given: GivenToTests) -> None:
        self.folder: Path | None = None
        with ExitStack() as on_failure:
            if given.files:
                temporary = tempfile.TemporaryDirectory(prefix="harness-given-", ignore_cleanup_errors=True)
                self.folder = Path(on_failure.enter_context(temporary)).resolve()
                for name, file in given.by_name().items():
                    (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(file, self.folder / name)
            self._exits = on_failure.pop_all()
        where = str(self.folder or ".")
        self.environment = {name: text.replace("{files}", where) for name, text in given.environment.items()}

    def close(self) -> None:
        self._exits.close()

    def show_in(self, folder: Path) -> None:
        """Students had the files among their own, and need not hand them in. Those that they do, stay."""
        if self.folder:
            _merge(self.folder, folder)


def _merge(source: Path, target: Path) -> None:
    if source.is_dir() and not target.is_file():
        target.mkdir(exist_ok=True)
        for child in source.iterdir():
            _merge(child, target / child.name)
    elif not target.exists():
        if sys.platform == "win32":  # where a link takes a privilege
            shutil.copyfile(source, target)
        else:
            target.symlink_to(source)
