"""Reads the TOML files that users write, with errors that name the key."""

import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import msgspec.inspect

from harness.base.errors import UsageError, nearest
from harness.base.text import read_text

T = TypeVar("T")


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
