"""Reads the TOML files that users write, however they were saved, with errors that name the key."""

import codecs
import difflib
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from harness.base.errors import UsageError

MAX_BYTES = 1_000_000
T = TypeVar("T")


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that is not valid."""
    names = sorted(valid)
    by_lower = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    guess = f"Did you mean `{by_lower[close[0]]}`? " if close else ""
    return f"{guess}Valid: {', '.join(names) or 'none'}."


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
    """A user's text file in UTF-8, UTF-16 or Windows' Latin-1, with any line ending."""
    raw = read_bytes(path, max_bytes)
    try:
        text = raw.decode("utf-16" if raw[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def read_toml(path: Path, into: type[T], version: int) -> T:
    """`version` is the newest value of the file's `format` key that this release reads."""
    text = read_text(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.{_syntax_advice(text, error)}") from None
    return convert(table, into, version, str(path))


def convert(table: Mapping[str, Any], into: type[T], version: int, source: str) -> T:
    if isinstance(table.get("format"), int) and table["format"] > version:
        raise UsageError(
            f"{source} has format {table['format']}, and this release reads up to {version}. "
            "Upgrade attention-harness."
        )
    try:
        return msgspec.convert(table, into)
    except msgspec.ValidationError as error:
        _find_typo(table, msgspec.inspect.type_info(into), source, "")
        problem, _, key = str(error).partition(" - at `$.")
        problem = problem.replace("Object missing required field", "add the missing key")
        raise UsageError(f"{source}: {'`' + key + ': ' if key else ''}{problem}.") from None


def _syntax_advice(text: str, error: Exception) -> str:
    at = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(at[1]) - 1] if at else ""
    if re.search("[\u201c\u201d\u2018\u2019\u00a0]", line):
        return " That line has curly quotes or a non-breaking space: retype them in a plain text editor."
    if "\\" in line:
        return " Put text that holds a backslash in 'single quotes'."
    return f" The line is: {line.strip()}" if line.strip() else ""


def _find_typo(value: Any, kind: msgspec.inspect.Type, source: str, key: str) -> None:
    if isinstance(kind, msgspec.inspect.UnionType):
        for member in kind.types:
            _find_typo(value, member, source, key)
    elif isinstance(kind, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {field.encode_name: field.type for field in kind.fields}
        for name, item in value.items():
            inner = f"{key}.{name}" if key else name
            if name not in fields:
                raise UsageError(f"{source}: unknown key `{inner}`. {nearest(name, fields)}")
            _find_typo(item, fields[name], source, inner)
    elif isinstance(kind, msgspec.inspect.CollectionType) and isinstance(value, list):
        for item in value:
            _find_typo(item, kind.item_type, source, key)
    elif isinstance(kind, msgspec.inspect.LiteralType) and value not in kind.values:
        valid = map(str, kind.values)
        raise UsageError(f"{source}: `{key}` cannot be {value!r}. {nearest(str(value), valid)}")
