"""Reads users' text files, however they were saved."""

import re
from pathlib import Path

from charset_normalizer import CharsetMatch, from_bytes
from charset_normalizer.utils import iana_name

from harness.base.errors import UsageError

MAX_BYTES = 1_000_000
# In order of preference. The first two are read only with a byte order mark, and the last two tie.
_ENCODINGS = ("utf_32", "utf_16", "utf_8", "cp1252", "latin_1", "utf_16_le", "utf_16_be")
_MOST_MESS = 3.0  # on the library's scale, where UTF-16 that is read a byte at a time scores 4
_PLAIN = re.compile(rb"[ -~\n]*")
_CODING_LINE = re.compile(r"\A(.*\n)??[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+).*", re.ASCII)


def decode(data: bytes, declared: str = "") -> str:
    """Text with `\\n` line ends. Bytes that are no text give U+FFFD, which no parser of ours accepts."""
    if not declared and _PLAIN.fullmatch(data):  # guessing takes longer than parsing a small file
        return data.decode()
    encodings = [*_ENCODINGS[:2], iana_name(declared, strict=False), *_ENCODINGS[2:]]
    readings = from_bytes(
        data, cp_isolation=encodings, threshold=_MOST_MESS, preemptive_behaviour=bool(declared)
    )

    def preference(reading: CharsetMatch) -> int:
        """The library's own ranking goes by how the text looks, and takes a UTF-8 "€5" for Latin-1."""
        return min(*map(encodings.index, reading.could_be_from_charset), len(encodings) - 2)

    text = str(min(readings, key=preference, default="\ufffd"))
    return re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").rstrip("\x1a")


def decode_source(data: bytes) -> str:
    """Python source. Its coding line is obeyed, unless it cannot be right."""
    coding = _CODING_LINE.match(b"\n".join(data[:512].splitlines()).decode("latin-1"))
    return without_coding_line(decode(data, coding[2] if coding else ""))


def without_coding_line(source: str) -> str:
    """The same lines, fit to be saved as UTF-8."""
    return _CODING_LINE.sub(r"\1#", source)


def read_bytes(path: Path, max_bytes: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            raw = file.read(max_bytes + 1)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if len(raw) > max_bytes:
        raise UsageError(f"{path} is larger than {max_bytes:,} bytes. Check that it is the right file.")
    return raw


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    return decode(read_bytes(path, max_bytes))
