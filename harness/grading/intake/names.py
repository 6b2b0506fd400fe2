"""What a file's name says, after browsers, editors and course platforms have changed it."""

import re
import unicodedata
from pathlib import PurePosixPath

_JUNK = {"__MACOSX", "__pycache__", "node_modules", "site-packages", "venv", "Thumbs.db", "desktop.ini"}
ENVIRONMENT_MARKERS = {"pyvenv.cfg", "conda-meta"}

_CODE_SUFFIX = re.compile(r"(\.py|\.ipynb)(?:[ -]?\(?\d+\)?)?(?:\.py|\.txt|\.json)*$", re.IGNORECASE)
# Canvas counts the uploads of one name up to 7, and then adds a UUID.
_UUID = r"-[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_UPLOAD_MARK = re.compile(rf"(?<=.)(?:{_UUID}|-[1-7])(?=(?:\.\w+)*$)")
_COPY_MARKS = re.compile(
    rf"^(?:copy[ _]of[ _])+|(?:{_UUID}|[ _+]?\(\d+\)|[- ]\d+| - copy| copy){{1,8}}$", re.IGNORECASE
)
_CANVAS_START = re.compile(r"^.+?_\d+_\d{3,}_(?=.)")
_JOINERS = "\u200c\u200d"  # part of the spelling of Persian and Indic names


def is_junk(name: str) -> bool:
    """Whether a file or folder was put there by a tool rather than by the student."""
    return name in _JUNK or name.startswith(".") or name.endswith((".pyc", ".egg-info"))


def code_suffix(name: str) -> str | None:
    """`.py` or `.ipynb`, seeing through `.PY` and `.py.txt`."""
    match = _CODE_SUFFIX.search(name)
    return match[1].lower() if match else None


def original_stem(name: str) -> str:
    """`model` for `model-2.py`, `model (1).py`, `Copy of model.ipynb` and `model.py.txt`."""
    stem = _CODE_SUFFIX.sub("", name) if code_suffix(name) else PurePosixPath(name).stem
    return _COPY_MARKS.sub("", stem) or stem


def own_stem(name: str) -> str:
    """Also without what Canvas puts in front: `Model` for `anna_123_456_Model-1.py`."""
    return _CANVAS_START.sub("", original_stem(name))


def plain_stem(name: str) -> str:
    return own_stem(name).lower()


def before_upload(name: str) -> str:
    """`golden.json` for the `golden-2.json` that Canvas makes of a later upload."""
    return _UPLOAD_MARK.sub("", name)


def importable_stem(name: str) -> str:
    """`my_helpers` for `my helpers (1).ipynb`."""
    return re.sub(r"\W|^(?=\d)|^$", "_", original_stem(name))


def is_test_name(name: str) -> bool:
    stem = original_stem(name).lower()
    return stem.startswith(("test_", "test-", "tests_")) or stem.endswith(("_test", "_tests"))


def printable(name: object) -> str:
    """A name that is safe to put in a message: no control characters and no undecodable bytes."""
    return "".join(
        char if char.isprintable() or char in _JOINERS or unicodedata.category(char) == "Zs" else "\ufffd"
        for char in str(name)
    )
