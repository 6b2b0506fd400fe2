"""Writes a drafted binding as TOML."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import tomlkit

from harness.calling.binding import Binding

_ORDER = (
    "format",
    "family",
    "target",
    "supplied",
    "init",
    "sizes",
    "options",
    "setters",
    "before",
    "method",
    "call",
    "returns",
)
_WIDEST = 100  # a longer table gets a line for each entry


def binding_text(binding: Binding, heading: Sequence[str] = (), comments: Mapping[str, str] = {}) -> str:
    """`comments` go above the keys that they are filed under."""
    keys = msgspec.to_builtins(binding) | ({"format": binding.format} if not heading else {})
    keys = {
        key: keys[key] for key in (*_ORDER, *keys) if key == "call" or keys.get(key) not in (None, [], {})
    }
    doubts = keys.pop("confirm", [])
    lines = [f"# {line}" for line in heading]
    tables = []
    for key, value in keys.items():
        comment = [f"# {line}" for line in comments.get(key, "").splitlines()]
        line = f"{key} = {inline(value)}"
        if isinstance(value, dict) and (key == "parameters" or len(line) > _WIDEST):
            tables += ["", *comment, *_table(key, value)]
        else:
            lines += [*comment, line]
    if doubts:
        lines += ["", "# Check each guess against the code's documentation, then delete this list."]
        lines += ["confirm = [", *(f"    {inline(doubt)}," for doubt in doubts), "]"]
    return "\n".join([*lines, *tables]) + "\n"


def _table(path: str, table: Mapping[str, Any]) -> list[str]:
    lines, inner = [f"[{path}]"], []
    for name, value in table.items():
        key = tomlkit.key(name).as_string()
        line = f"{key} = {inline(value)}"
        if isinstance(value, dict) and len(line) > _WIDEST:
            inner += ["", *_table(f"{path}.{key}", value)]
        else:
            lines.append(line)
    return lines + inner


def inline(value: Any) -> str:
    if isinstance(value, dict):
        return (
            "{ "
            + ", ".join(f"{tomlkit.key(k).as_string()} = {inline(v)}" for k, v in value.items() if v != [])
            + " }"
        )
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    return str(tomlkit.item(value).as_string())
