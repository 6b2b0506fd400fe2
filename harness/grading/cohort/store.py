"""The output folder. One process writes to it, a whole file at a time."""

import hashlib
import re
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from harness.base.errors import UsageError
from harness.base.saving import replacing, writing
from harness.grading.cohort.result import FORMAT, StoredResult
from harness.reports.model import Scoring

MARKER_FILE = ".harness-results"  # keeps a later run from taking the folder for a submission
_FIX = "Close it, free some space or choose another --out, and run again: finished results are kept."


class _Header(msgspec.Struct):
    format: int


class _Marker(msgspec.Struct):
    scoring: Scoring


def file_stem(submission: str) -> str:
    """A name that every file system and URL takes, and that no other submission has in any letter case."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,79}", submission):
        return submission
    readable = re.sub(r"[^A-Za-z0-9_.]+", "-", submission).strip("-.")[:60]
    return f"{readable}~{hashlib.sha256(submission.encode()).hexdigest()[:8]}".lstrip("~")


def feedback_file(submission: str, suffix: str) -> str:
    return f"feedback/{file_stem(submission)}.{suffix}"


class ResultStore:
    """Reads and writes the files of an output folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.scratch = folder / ".harness-scratch"

    def load(self, submission: str) -> StoredResult | None:
        """None if there is no result, or a damaged one: it is then graded again."""
        return _read_result(self.folder / self._result_file(submission))

    def scoring(self) -> Scoring | None:
        """The rule that the class has been graded by, if it has been."""
        with suppress(OSError, msgspec.DecodeError, UnicodeError, RecursionError):
            return msgspec.json.decode((self.folder / MARKER_FILE).read_bytes(), type=_Marker).scoring
        # Release 0.1.0 left the marker empty, and a copy of the folder may lack it.
        paths = sorted((self.folder / "results").glob("*.json"))
        for result in map(_read_result, paths):
            if result and result.report and result.report.code:
                return result.report.code.scoring
        return "checks" if paths or (self.folder / "class.html").exists() else None

    def record_scoring(self, rule: Scoring) -> None:
        self.write(MARKER_FILE, msgspec.json.encode(_Marker(rule)))

    def save(self, result: StoredResult) -> None:
        self.write(self._result_file(result.submission), msgspec.json.encode(result))

    def write(self, name: str, data: bytes) -> None:
        target = self.folder / name
        with writing(target, _FIX):
            if not target.is_file() or target.read_bytes() != data:
                with replacing(target, self.scratch) as stream:
                    stream.write(data)

    def withdraw_feedback(self, keep: Collection[str]) -> None:
        """Removes the feedback of other submissions. Their results stay, in case they come back."""
        kept = {file_stem(submission) for submission in keep}
        with writing(self.folder, _FIX):
            for result in (self.folder / "results").glob("*.json"):
                for suffix in ("json", "html") if result.stem not in kept else ():
                    (self.folder / "feedback" / f"{result.stem}.{suffix}").unlink(missing_ok=True)

    def _result_file(self, submission: str) -> str:
        return f"results/{file_stem(submission)}.json"


def _read_result(path: Path) -> StoredResult | None:
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Header).format > FORMAT:
            raise UsageError(f"{path} was written by a newer harness. Upgrade, or choose another --out.")
        return msgspec.json.decode(data, type=StoredResult)
    except (OSError, msgspec.DecodeError, UnicodeError, RecursionError):
        return None


@contextmanager
def open_store(folder: Path) -> Iterator[ResultStore]:
    """The system frees the lock when its holder dies, so a killed run leaves nothing to clear up."""
    store = ResultStore(folder)
    lock = FileLock(folder / ".harness-lock", blocking=False)
    with writing(folder, _FIX):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise UsageError(
                f"Another run is writing to {folder}. Wait for it, or choose another --out."
            ) from None
    try:
        with writing(folder, _FIX):
            shutil.rmtree(store.scratch, ignore_errors=True)
            store.scratch.mkdir(exist_ok=True)
            (folder / MARKER_FILE).touch()
        yield store
    finally:
        shutil.rmtree(store.scratch, ignore_errors=True)
        lock.release()
