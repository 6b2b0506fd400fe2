"""Reads the TOML files that users write, with errors that name the key."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from harness.base.errors import UsageError, nearest, too_deep
from harness.base.text import read_text

T = TypeVar("T")
_MAX_DEPTH = 50
_MAX_BITS = 1000  # a larger integer is no float
# Reading a dotted key takes memory by the square of its length.
_LONG_KEY = re.compile(
    r"""(?:^|[{,\[])(?:[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.){500}""", re.MULTILINE
)


def read_toml(path: Path, into: type[T], version: int) -> T:
    """`version` is the newest value of the file's `format` key that this release reads."""
    text = read_text(path)
    if _LONG_KEY.search(text):
        raise too_deep(path)
    try:
        table = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.{_syntax_advice(text, error)}") from None
    except RecursionError:
        raise too_deep(path) from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise _too_long(path) from None
    return convert(table, into, version, str(path))


def convert(table: Mapping[str, Any], into: type[T], version: int, source: str) -> T:
    _require_modest(table, source)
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


def _require_modest(table: Mapping[str, Any], source: str) -> None:
    """So that nothing further on has to guard against its own recursion."""
    level: list[Any] = [table]
    for _ in range(_MAX_DEPTH):
        if any(isinstance(value, int) and value.bit_length() > _MAX_BITS for value in level):
            raise _too_long(source)
        inner = (
            value.values() if isinstance(value, Mapping) else value
            for value in level
            if isinstance(value, Mapping | list)
        )
        level = [item for items in inner for item in items]
    if level:
        raise too_deep(source)


def _too_long(source: object) -> UsageError:
    return UsageError(f"{source} holds a number with hundreds of digits. Write a smaller one.")


def _syntax_advice(text: str, error: Exception) -> str:
    at = re.search(r"line (\d+)", str(error))
    line = text.split("\n")[int(at[1]) - 1] if at else ""
    if re.search("[\u201c\u201d\u2018\u2019\u00a0]", line):
        return " That line has curly quotes or a non-breaking space: retype them in a plain text editor."
    if "\\" in line:
        return " Put text that holds a backslash in 'single quotes'."
    return f" The line is: {line.strip()[:200]}" if line.strip() else ""


def _find_typo(value: Any, kind: msgspec.inspect.Type, source: str, key: str) -> None:
    if isinstance(kind, msgspec.inspect.UnionType):
        for member in kind.types:
            _find_typo(value, member, source, key)
    elif isinstance(kind, msgspec.inspect.StructType) and isinstance(value, Mapping):
        fields = {field.encode_name: field.type for field in kind.fields}
        for name, item in value.items():
            inner = f"{key}.{name}" if key else name
            if name not in fields:
                raise UsageError(f"{source}: unknown key `{inner[:200]}`. {nearest(name[:200], fields)}")
            _find_typo(item, fields[name], source, inner)
    elif isinstance(kind, msgspec.inspect.CollectionType) and isinstance(value, list):
        for item in value:
            _find_typo(item, kind.item_type, source, key)
    elif isinstance(kind, msgspec.inspect.LiteralType) and value not in kind.values:
        valid = map(str, kind.values)
        raise UsageError(f"{source}: `{key}` cannot be {value!r}. {nearest(str(value), valid)}")
