"""Imports the code under test inside a worker."""

import importlib
import importlib.util
import itertools
import random
import sys
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import numpy.random  # once in the server, and not in each worker

from harness.impls import STANDIN

_PACKAGE = __name__.partition(".")[0]
_imported: dict[str, tuple[ModuleType, str]] = {}


class _NoHarness:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.partition(".")[0] == _PACKAGE:
            raise ImportError(f"a submission may not import {_PACKAGE}: write the attention yourself")


def seal() -> None:
    """Put `harness` out of a submission's reach, and make its unseeded random numbers repeat."""
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    sys.meta_path.insert(0, _NoHarness)
    seeds, seeded = itertools.count(1000), np.random.default_rng
    np.random.default_rng = lambda seed=None: seeded(next(seeds) if seed is None else seed)


def import_code(where: Mapping[str, Any]) -> tuple[ModuleType, str]:
    """`where` has `source` text, a `file` or a `module` name, and the folders to search first, `path`.

    Gives the module and the array library that it uses. Asking again does not run it again.
    """
    if (key := repr(where)) not in _imported:
        before = set(sys.modules)
        module = _import(where)
        _imported[key] = module, _framework_of(module, before)
    return _imported[key]


def _import(where: Mapping[str, Any]) -> ModuleType:
    random.seed(0)
    np.random.seed(0)
    # The stand-in engine comes last, so that it supplies only what the code does not bring.
    before, after = ([str(STANDIN)], []) if where.get("standin_first") else ([], [str(STANDIN)])
    front = [*before, *where.get("path", ()), *after]
    sys.path[:] = [*front, *(folder for folder in sys.path if folder not in front)]
    _merge_engines(front)
    if "module" in where:
        return importlib.import_module(where["module"])
    if "source" in where:
        module = ModuleType("reference")
        exec(compile(where["source"], "reference.py", "exec"), vars(module))
        return module
    file = Path(where["file"])
    name = file.stem if file.stem.isidentifier() and file.stem not in sys.modules else "code_under_test"
    spec = importlib.util.spec_from_file_location(
        name, file, loader=importlib.machinery.SourceFileLoader(name, str(file))
    )
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _merge_engines(folders: list[str]) -> None:
    """Make tinyllm one package over all `folders`, even where a student's copy has __init__.py files."""
    if any(isinstance(finder, _EngineFinder) for finder in sys.meta_path):
        return
    sys.meta_path.insert(0, _EngineFinder(folders))


class _EngineFinder:
    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        parts = name.split(".")
        if parts[0] != "tinyllm":
            return None
        homes = [home for folder in self._folders if (home := Path(folder, *parts)).is_dir()]
        if not homes or any(Path(folder, *parts).with_suffix(".py").is_file() for folder in self._folders):
            return None
        search = [str(home) for home in homes]
        if (init := homes[0] / "__init__.py").is_file():
            return importlib.util.spec_from_file_location(name, init, submodule_search_locations=search)
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = search
        return spec


def _framework_of(module: ModuleType, imported_before: set[str]) -> str:
    """The array library that a module names, or else the one that importing it brought in."""
    homes = (
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", None)
        for value in list(vars(module).values())
    )
    named = {str(home).partition(".")[0] for home in homes}
    for found in (named, set(sys.modules) - imported_before):
        for framework in ("torch", "tinyllm"):
            if framework in found:
                return framework
    return "numpy"
