"""What the user names to `harness bind`: a model or a class, and its example inputs."""

import ast
import inspect
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from harness.base.errors import UsageError
from harness.scanning.errors import described_with_line
from harness.scanning.state import seeded
from harness.scanning.target import ScanTarget, function_named, load_target, made_by

_SHAPE = re.compile(r"(?:(\w+)=)?[\[(]?(\d+(?:\s*[,x]\s*\d+)*)[\])]?")
_LARGEST_EXAMPLE = 2**24  # numbers


@dataclass(frozen=True)
class Source:
    """TARGET, with the options --layer, --init and --inputs."""

    target: str
    layer: str | None = None
    init: str | None = None
    inputs: Sequence[str] = ()

    def load(self) -> ScanTarget:
        path = Path(self.target).expanduser()
        if self.init is None and not self.inputs:
            is_folder = path.is_dir() and (path / "config.json").is_file()
            return replace(
                load_target(str(path / "config.json") if is_folder else self.target), shown=self.target
            )
        if path.is_dir() or path.suffix.lower() == ".json":
            raise UsageError(f"{self.target} is built from its config. Leave out --init and --inputs.")
        if path.suffix == ".py":
            raise UsageError(f"Name the class in {self.target}, as in {self.target}:Attention.")
        make, _ = function_named(self.target)
        args, kwargs = _arguments(self.init or "")
        if not isinstance(make, torch.nn.Module):
            self._require_a_fit(make, args, kwargs)
        built = made_by(
            make if isinstance(make, torch.nn.Module) else lambda: make(*args, **kwargs), self.target
        )
        return made_by((built.model, self._example()), self.target) if self.inputs else built

    def _require_a_fit(self, make: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        try:
            inspect.signature(make).bind(*args, **kwargs)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f'Cannot build {self.target}: {error}. Give its arguments, as in --init "64, heads=4".'
            ) from None

    def _example(self) -> Any:
        shapes = [_SHAPE.fullmatch(each.strip()) for each in self.inputs]
        if not all(shapes):
            if len(self.inputs) > 1 or ":" not in self.inputs[0]:
                raise UsageError(
                    "--inputs takes a shape, such as 2,7,64, once for each argument, or one file.py:function."
                )
            return _called(self.inputs[0])
        sizes = [(found[1], torch.Size(map(int, re.findall(r"\d+", found[2])))) for found in shapes if found]
        if not all(0 < size.numel() <= _LARGEST_EXAMPLE for _, size in sizes):
            raise UsageError(f"--inputs: give shapes of 1 to {_LARGEST_EXAMPLE:,} numbers.")
        if len({name is None for name, _ in sizes}) > 1:
            raise UsageError("--inputs: name every shape, as in x=2,7,64, or none.")
        with seeded():
            made = [(name, torch.randn(size)) for name, size in sizes]
        return dict(made) if made[0][0] else [each for _, each in made]


def _arguments(text: str) -> tuple[list[Any], dict[str, Any]]:
    try:
        call = ast.parse(f"call({text})", mode="eval").body
        assert (
            isinstance(call, ast.Call)
            and isinstance(call.func, ast.Name)
            and all(k.arg for k in call.keywords)
        )
        return [*map(ast.literal_eval, call.args)], {
            str(k.arg): ast.literal_eval(k.value) for k in call.keywords
        }
    except (SyntaxError, ValueError, TypeError, AssertionError, RecursionError, MemoryError):
        raise UsageError(
            '--init takes plain values, as in "64, heads=4". For any other, write a function that '
            "returns the layer and its inputs, and bind that: file.py:make."
        ) from None


def _called(text: str) -> Any:
    example, _ = function_named(text)
    try:
        with seeded():
            return example() if callable(example) else example
    except Exception as error:
        raise UsageError(
            f"{text} raises {described_with_line(error)}. It must return a tuple or a dict."
        ) from None
