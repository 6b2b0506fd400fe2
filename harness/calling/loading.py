"""Imports the code under test inside a worker."""

import importlib
import importlib.util
import itertools
import os
import random
import sys
from functools import cache
from pathlib import Path
from types import ModuleType

import msgspec
import numpy as np
import numpy.random  # once in the server, and not in each worker

from harness.calling.backends import BUNDLED, FRAMEWORKS, PLAIN, frameworks_among
from harness.calling.compiling import run_source
from harness.calling.stand_ins import StandInModules

_PACKAGE = __name__.partition(".")[0]


class CodeLocation(msgspec.Struct, frozen=True):
    """Where code is: in a `module` that is found on `path`, in a `file`, or as `source` text."""

    module: str = ""
    file: str = ""
    source: str = ""
    path: tuple[str, ...] = ()
    bundled_first: bool = False  # our version of a bundled framework wins over the code's own
    start_in: str = ""  # the working directory, if not the worker's own
    stand_ins: tuple[tuple[str, str], ...] = ()  # modules of a solution: each one's name and source


class _NoHarness:
    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name.partition(".")[0] == _PACKAGE:
            raise ImportError(f"a submission may not import {_PACKAGE}: write the attention yourself")


class _BeforeImport:
    """Prepares for a framework's import as late as can be, so that the code's own settings come first."""

    @staticmethod
    def find_spec(name: str, *_: object) -> None:
        if name in FRAMEWORKS:
            FRAMEWORKS[name].before_import()


def seal() -> None:
    """Put `harness` out of a submission's reach, and make its unseeded random numbers repeat."""
    for name in [name for name in sys.modules if name.partition(".")[0] == _PACKAGE]:
        del sys.modules[name]
    sys.meta_path.insert(0, _NoHarness)
    seeds, seeded = itertools.count(1000), np.random.default_rng
    np.random.default_rng = lambda seed=None: seeded(next(seeds) if seed is None else seed)


@cache
def import_code(location: CodeLocation) -> tuple[ModuleType, str]:
    """The module and the name of the framework that it uses. Asking again does not run it again."""
    before = set(sys.modules)
    module = _import(location)
    return module, _framework_of(module, before)


def _import(location: CodeLocation) -> ModuleType:
    random.seed(0)
    np.random.seed(0)
    if location.start_in:
        os.chdir(location.start_in)
    if location.stand_ins:
        StandInModules(dict(location.stand_ins)).install()
    bundled = [str(folder) for folder in BUNDLED.values()]
    front = [*bundled, *location.path] if location.bundled_first else [*location.path, *bundled]
    sys.path[:] = [*front, *(folder for folder in sys.path if folder not in front)]
    if not any(isinstance(finder, _MergingFinder) for finder in sys.meta_path):
        sys.meta_path[:0] = [_MergingFinder(front), _BeforeImport]
    if location.module:
        return importlib.import_module(location.module)
    if not location.file:
        module = ModuleType("reference")
        run_source(location.source, vars(module))
        return module
    file = Path(location.file)
    name = file.stem if file.stem.isidentifier() and file.stem not in sys.modules else "code_under_test"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec and spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


class _MergingFinder:
    """Makes a bundled framework one package over all folders, even where a copy has __init__.py files."""

    def __init__(self, folders: list[str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        parts = name.split(".")
        if parts[0] not in BUNDLED:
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
    evidence = (named, set(sys.modules) - imported_before)
    found = (name for packages in evidence for name in frameworks_among(packages))
    return next((name for name in found if name != PLAIN.name), PLAIN.name)
