"""Source text from bytes, however the editor saved it."""

import codecs
import re

# UTF-32 comes first because its little-endian mark starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CODING_LINE = re.compile(r"^[ \t\f]*#.*?coding[:=][ \t]*([-\w.]+)", re.ASCII)


def decode(data: bytes) -> str:
    """The text with `\\n` line ends and its line numbers kept, ready to be saved as UTF-8."""
    for encoding in _likely_encodings(data):
        try:
            text = data.decode(encoding)
            text.encode()
            break
        except (UnicodeError, LookupError):
            continue
    else:
        text = data.decode("latin-1")
    lines = re.sub(r"\r\n?", "\n", text).lstrip("\ufeff").removesuffix("\x1a").split("\n", 2)
    lines[:2] = ["#" if _CODING_LINE.match(line) else line for line in lines[:2]]
    return "\n".join(lines)


def _likely_encodings(data: bytes) -> list[str]:
    marked = [encoding for mark, encoding in _MARKS if data.startswith(mark)]
    head = data[:512]
    if head.count(0) > len(head) // 3:
        marked.append("utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be")
    first_lines = (line.decode("latin-1") for line in head.splitlines()[:2])
    declared = [match[1] for match in map(_CODING_LINE.match, first_lines) if match]
    return [*marked, *declared, "utf-8", "cp1252"]
