"""Turns what the user names into a model and its example inputs."""

import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import reduce
from pathlib import Path
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from harness.base.errors import UsageError, nearest
from harness.base.text import decode_source, read_bytes
from harness.scanning.errors import described_with_line
from harness.scanning.hugging_face.folder import load_folder
from harness.scanning.state import seeded

_CODE = re.compile(r"(.+):([^\W\d]\w*(?:\.\w+)*)")
_FORMS = "A target is file.py:make, module:make, or a Hugging Face model's folder."
_WEIGHTS = (".pt", ".pth", ".bin", ".ckpt", ".safetensors", ".gguf", ".onnx")
_RELATIVE_IMPORT = re.compile(r"^from +(\.+)", re.MULTILINE)


@dataclass(frozen=True)
class ScanTarget:
    """A model, and the arguments that it is called with. With none, they are guessed."""

    model: nn.Module
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    shown: str = ""
    absolute: str = ""  # names it from any folder. Empty for a model that exists only in this process
    notes: Sequence[str] = ()  # on how it was made
    weights: bool | None = None  # of a folder: whether they were loaded


def load_target(text: str, weights: bool | None = None, trust_code: bool = False) -> ScanTarget:
    path = Path(text).expanduser()
    if path.is_dir() or (path.suffix.lower() == ".json" and path.is_file()):
        model, notes, loaded = load_folder(path, weights, trust_code)
        return ScanTarget(model, shown=text, absolute=str(path.resolve()), notes=notes, weights=loaded)
    if weights is not None or trust_code:
        raise UsageError(f"{text} is no folder. Leave out --weights, --no-weights and --trust-remote-code.")
    make, absolute = function_named(text)
    return replace(made_by(make, text), absolute=absolute)


def function_named(text: str) -> tuple[Any, str]:
    """Imports `file.py:make` or `module:make`, without calling it, and gives its name from any folder."""
    path = Path(text).expanduser()
    if re.search(r"\.ipynb(:|$)", text):
        raise UsageError("A notebook cannot be imported. Call `harness.scan(model)` in one of its cells.")
    if not (parts := _CODE.fullmatch(text)):
        if (code := re.match(r".*\.py(?=:|$)", text)) and Path(code[0]).expanduser().is_file():
            raise UsageError(f"Name the function in {code[0]} that returns the model, as in {code[0]}:make.")
        if path.suffix in _WEIGHTS and path.is_file():
            raise UsageError(
                f"{text} holds weights, and a scan needs the model's code. Name the Hugging Face folder "
                "that they are in, or a function that builds the model and loads them: file.py:make."
            )
        state = "is not a folder" if path.exists() else "does not exist, and nothing is fetched"
        raise UsageError(f"{text} {state}. {_FORMS}")
    home, name = parts.groups()
    file = Path(home).expanduser().resolve()
    if not file.is_file() and (home.endswith(".py") or not re.fullmatch(r"\w[\w.]*", home)):
        raise UsageError(f"{home} does not exist. {_FORMS}")
    _look_in(Path.cwd())
    with seeded(), _running(f"Importing {home}"):
        module = _import_file(file) if file.is_file() else importlib.import_module(home)
    try:
        make = reduce(getattr, name.split("."), module)
    except AttributeError:
        own = [n for n, each in vars(module).items() if getattr(each, "__module__", "") == module.__name__]
        raise UsageError(f"{home} has no `{name}`. {nearest(name, own)}") from None
    return make, f"{file}:{name}" if file.is_file() else text


def made_by(make: Callable[[], Any] | Any, shown: str) -> ScanTarget:
    """`make` returns a model, or a model and its inputs. It may also be what it would return."""
    made = make
    if callable(make) and not isinstance(make, nn.Module):
        try:
            inspect.signature(make).bind()
        except TypeError:
            raise UsageError(
                f"{shown} needs arguments. Name a function that takes none, and returns the model."
            ) from None
        with seeded(), _running(shown):
            made = make()
    if isinstance(made, nn.Module):
        return ScanTarget(made, shown=shown)
    if not (isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], nn.Module)):
        raise UsageError(
            f"{shown} {_gives(made)}. It must give a torch.nn.Module, "
            "or a pair of one and its example inputs: `return model, (x,)`."
        )
    model, inputs = made
    if isinstance(inputs, Mapping):
        return ScanTarget(model, kwargs=dict(inputs), shown=shown)
    if isinstance(inputs, Tensor | tuple | list):
        return ScanTarget(model, (inputs,) if isinstance(inputs, Tensor) else tuple(inputs), shown=shown)
    raise UsageError(f"{shown} {_gives(inputs)} as its example inputs. Give a tuple or a dict.")


def _gives(value: Any) -> str:
    if isinstance(value, tuple):
        return f"gives `({', '.join(type(each).__name__ for each in value[:5])})`"
    return "returns nothing" if value is None else f"gives `{type(value).__name__}`"


@contextmanager
def _running(what: str) -> Iterator[None]:
    try:
        yield
    except SystemExit:
        raise UsageError(f'{what} exits. Put a script under `if __name__ == "__main__":`.') from None
    except Exception as error:
        raise UsageError(f"{what} raises {described_with_line(error)}. Mend that first.") from None


def _look_in(*folders: Path) -> None:
    sys.path[:0] = [each for each in dict.fromkeys(map(str, folders)) if each not in sys.path]


def _import_file(file: Path) -> ModuleType:
    """A file in a package is imported as part of it. Any other is run afresh, since it may have changed."""
    source = decode_source(read_bytes(file))
    # A relative import shows a package that has no __init__.py.
    level = max(map(len, _RELATIVE_IMPORT.findall(source)), default=0)
    root = file.parents[min(level, len(file.parents) - 1)]
    while (root / "__init__.py").is_file():
        root = root.parent
    _look_in(root)
    # Last, so that they hide nothing: a script imports its neighbours bare, or under its folder's name.
    sys.path += [each for each in map(str, file.parents[:2]) if each not in sys.path]
    if root != file.parent:
        return importlib.import_module(".".join(file.relative_to(root).with_suffix("").parts))
    module = sys.modules["scanned_model"] = ModuleType("scanned_model")
    module.__file__ = str(file)
    exec(compile(source, file, "exec"), vars(module))
    return module
