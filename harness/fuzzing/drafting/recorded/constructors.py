"""Notes the arguments that modules are built with, and writes them as a binding's `init`."""

import dataclasses
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from math import isfinite
from types import FrameType, SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import nn

from harness.base.expressions import names_in
from harness.fuzzing.drafting.names import likeness

_NOTED = "_constructor_arguments"  # on the module, so that its copies have them too
_BOOKKEEPING = {"architectures", "transformers_version", "model_type", "_name_or_path", "dtype", "auto_map"}
_BOOKKEEPING |= {"id2label", "label2id", "task_specific_params"}
_NO_SIZE = re.compile(
    "layer|idx|index|_id|depth|vocab|bucket|rank|batch|window|chunk|max|len|block|ctx|context"
)


class NotWritableError(Exception):
    """TOML cannot describe the value."""


@contextmanager
def noting_arguments() -> Iterator[None]:
    original = nn.Module.__init__

    def noting(module: nn.Module, *args: Any, **kwargs: Any) -> None:
        original(module, *args, **kwargs)
        frame: FrameType | None = sys._getframe(1)
        while frame and frame.f_code.co_name == "__init__":
            names, rest, keywords, values = inspect.getargvalues(frame)
            if not names or values.get(names[0]) is not module:
                break
            noted = {name: values.get(name) for name in names[1:]} | values.get(keywords or "", {})
            vars(module)[_NOTED] = None if values.get(rest or "") else noted
            frame = frame.f_back

    with patch.object(nn.Module, "__init__", noting):
        yield


def arguments_of(module: nn.Module) -> dict[str, Any]:
    """Those that differ from their defaults."""
    if (noted := vars(module).get(_NOTED)) is None:
        raise NotWritableError
    defaults = {name: each.default for name, each in inspect.signature(type(module)).parameters.items()}
    return {name: value for name, value in noted.items() if not is_same(value, defaults.get(name, ...))}


def is_same(value: Any, default: Any) -> bool:
    return type(value) is type(default) and not isinstance(value, torch.Tensor) and bool(value == default)


@dataclass(frozen=True)
class InitWriter:
    """`sizes` are those to write by name, such as {"H": 4}. `home` is the module that holds the target."""

    sizes: Mapping[str, int]
    reserved: frozenset[str]  # the family's sizes and options, for which a text could be taken
    home: str = ""

    def table(self, values: Mapping[str, Any], by_name_only: bool = False) -> dict[str, Any]:
        return {
            str(key): self._size(str(key), each, by_name_only) or self.value(each)
            for key, each in values.items()
        }

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            is_expression = (names := names_in(value)) is not None and names <= self.reserved
            return repr(value) if is_expression else value
        if value is None:
            return "None"
        if type(value) in (bool, int) or (type(value) is float and isfinite(value)):
            return value
        if type(value) in (list, tuple):
            return [self.value(each) for each in value]
        if type(value) is dict:
            return self.table(value, by_name_only=True)
        if hasattr(value, "model_type") and hasattr(value, "to_dict"):
            return {"new": self.name(type(value)), **self.table(self._settings(value), by_name_only=True)}
        return {"new": self.name(type(value)), **self.table(_fields(value), not isinstance(value, nn.Module))}

    def name(self, kind: type) -> str:
        """By the shortest module that has it."""
        if kind.__module__ == self.home and "<" not in kind.__qualname__:
            return kind.__qualname__
        parts = kind.__module__.split(".")
        for home in (".".join(parts[:end]) for end in range(1, len(parts) + 1)):
            module = sys.modules.get(home)
            if getattr(module, "__spec__", None) and getattr(module, kind.__name__, None) is kind:
                return f"{home}:{kind.__name__}"
        raise NotWritableError

    def _size(self, name: str, value: Any, by_name_only: bool) -> str:
        if type(value) is not int:
            return ""
        equal = [size for size, each in self.sizes.items() if each == value]
        named = [size for size in ("Hkv", "D", "H", "E") if likeness(size, name) == 1]
        if named and likeness("longest", name) < 1:
            size = "H" if named[0] == "Hkv" and "Hkv" not in self.sizes else named[0]
            return size if size in equal else ""
        if by_name_only or _NO_SIZE.search(name):
            return ""
        return next((size for size in ("E", "H", "D") if size in equal), "")

    def _settings(self, config: Any) -> dict[str, Any]:
        """Of a Hugging Face config."""
        defaults: dict[str, Any] = {}
        with suppress(Exception):  # some have none
            defaults = type(config)().to_dict()

        def is_needed(key: str, value: Any) -> bool:
            """A default of None is worked out from the sizes, which are no longer the default ones."""
            is_derived = value is not None and getattr(type(config), key, ...) is None
            return is_derived or value != defaults.get(key, ...) or bool(self._size(key, value, True))

        settings = {k: v for k, v in config.to_dict().items() if k not in _BOOKKEEPING and is_needed(k, v)}
        return settings | {"attn_implementation": config._attn_implementation}


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, nn.Module):
        return arguments_of(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {each.name: getattr(value, each.name) for each in dataclasses.fields(value) if each.init}
    if isinstance(value, SimpleNamespace):
        return vars(value)
    raise NotWritableError
