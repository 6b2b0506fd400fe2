"""A place inside a module, such as `attn.weight[:, :Dq].T`."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, is_dataclass
from typing import Any, Self

import numpy as np

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate, names_in
from harness.calling.errors import BindingError

_PATH = re.compile(
    r"(?P<name>\w+(?:\.\w+)*?)(?:\.(?:reshape|view)\((?P<shape>[^][]+)\))?"
    r"\s*(?P<index>\[.+\])?(?P<transposed>\.T)?"
)


@dataclass(frozen=True)
class ModulePath:
    """A dotted name, with an optional reshape, index and transpose."""

    key: str  # of the binding
    name: str
    index: str
    transposed: bool
    shape: str = ""  # that it is given before it is indexed, as for a qkv that is fused head by head

    @classmethod
    def parse(cls, key: str, text: str, axes: Mapping[str, object]) -> Self:
        match = _PATH.fullmatch(text.strip())
        index = f"index{match['index']}" if match and match["index"] else ""
        shape = f"[{match['shape']}]" if match and match["shape"] else ""
        if not match or (names := names_in(f"{index or 0}, {shape or 0}")) is None:
            raise BindingError(key, f'{text!r} is not a dotted name, as in "attn.weight[:, :A].T".')
        for name in sorted(names - {"index", *axes}):
            raise BindingError(key, f"there is no size `{name}`. {nearest(name, axes)}")
        return cls(key, match["name"], index, bool(match["transposed"]), shape)

    @staticmethod
    def name_in(text: str) -> str:
        return match["name"] if (match := _PATH.fullmatch(text.strip())) else text

    def view(self, array: Any, sizes: Mapping[str, int]) -> Any:
        """The part of the named array that the path means."""
        if self.shape:
            try:
                array = array.reshape(*evaluate(self.shape, sizes))
            except (RuntimeError, TypeError, ValueError, UsageError) as error:
                shape = list(array.shape)
                raise BindingError(
                    self.key, f"cannot reshape {self.name}, of shape {shape}: {error}"
                ) from None
        if self.index:
            try:
                array = array[evaluate(self.index, {**sizes, "index": np.s_})]
            except (IndexError, TypeError, UsageError) as error:
                shape = list(array.shape)
                raise BindingError(self.key, f"cannot index {self.name}, of shape {shape}: {error}") from None
        return array.T if self.transposed else array

    def merged(self, view: Any, shape: Sequence[int]) -> Any:
        """A view in our shape. `.T` swaps our two axes, and leaves the parts of each in their order."""
        return view.T.reshape(shape[::-1]).T if self.transposed else view.reshape(shape)


def lookup(module: Any, dotted: str) -> Any:
    """None if there is nothing of that name."""
    for part in dotted.split("."):
        indexed = part.isdigit() and isinstance(module, list | tuple) and int(part) < len(module)
        if isinstance(module, dict) and part in module:
            module = module[part]
        else:
            module = module[int(part)] if indexed else getattr(module, part, None)
    return module


def put(module: Any, dotted: str, value: Any) -> None:
    """Replaces what `lookup` finds."""
    path, _, last = dotted.rpartition(".")
    owner = lookup(module, path) if path else module
    if isinstance(owner, dict | list):
        owner[int(last) if isinstance(owner, list) else last] = value  # type: ignore[index]
    elif is_dataclass(owner) and last in getattr(owner, "__dict__", {}):  # which may be frozen
        vars(owner)[last] = value
    else:
        setattr(owner, last, value)
