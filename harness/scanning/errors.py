"""Says what a model raised, and where."""

import importlib
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import nn

from harness.base.errors import UsageError
from harness.reports.model import Location

_NOT_THE_MODEL = [Path(each).parent for each in (torch.__file__, importlib.__file__, __file__)]


@contextmanager
def refusing_exit() -> Iterator[None]:
    """Or the model's exit code would pass for a verdict."""
    try:
        yield
    except SystemExit as error:
        raise UsageError(f"The model exits with {described_with_line(error)}. Take that call out.") from None


def described(error: BaseException) -> str:
    lines = " ".join(str(error).split()).rstrip(".")
    return f"{type(error).__name__}: {lines[:300]}" if lines else type(error).__name__


def raised_in(model: nn.Module, error: BaseException) -> list[str]:
    """The paths of the modules that were running, outermost first."""
    paths = {id(module): name for name, module in model.named_modules()}
    selves = (id(frame.f_locals.get("self")) for frame, _ in traceback.walk_tb(error.__traceback__))
    return [paths[each] for each in selves if each in paths]


def last_line(error: BaseException) -> Location | None:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        file = Path(frame.filename)
        if file.is_file() and not any(map(file.is_relative_to, _NOT_THE_MODEL)):
            return Location(file.name, str(frame.lineno), frame.line or "")
    return None


def described_with_line(error: BaseException) -> str:
    line = last_line(error)
    return described(error) + (f" ({line.file}, line {line.line})" if line else "")
