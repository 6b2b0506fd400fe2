"""What the tests' imports find: our module under each of its names, and the allowed parts of the engine."""

import builtins
import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.grading.student_tests.messages import SuiteSetup


class ForbiddenImport(ImportError):
    """A test broke the assignment's import rule."""


class FacadeFinder(Loader):
    """First on the meta path, so that nothing put on `sys.path` can take the module's place."""

    def __init__(self, module: ModuleType, setup: SuiteSetup) -> None:
        self._module = module
        self._setup = setup
        self._file = Path(setup.folder).with_name("hidden") / f"{module.__name__.rpartition('.')[2]}.py"
        self._file.parent.mkdir()
        self._file.write_text('"""The source of the module under test is not available to its tests."""\n')
        module.__file__ = str(self._file)

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        in_suite = any(folder.startswith(self._setup.folder) for folder in path or ())
        if name in self._setup.module_names or (in_suite and name.endswith(f".{self._file.stem}")):
            return ModuleSpec(name, self, origin=str(self._file))
        return None

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return self._module

    def exec_module(self, module: ModuleType) -> None:
        """The facade has filled it already."""


class EmptyPackages:
    """Last on the meta path: supplies the packages that held nothing but the student's own module."""

    def __init__(self, setup: SuiteSetup) -> None:
        self._inner = setup.module_names

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        holds_module = any(inner.startswith(f"{name}.") for inner in self._inner)
        return ModuleSpec(name, None, is_package=True) if holds_module else None


def provide(module: ModuleType, setup: SuiteSetup) -> None:
    sys.meta_path[:] = [FacadeFinder(module, setup), *sys.meta_path, EmptyPackages(setup)]
    importlib.import_module(setup.module_names[0])


def enforce_rule(setup: SuiteSetup) -> None:
    """Checked as each import runs, so a forbidden one costs only the test or the file that needs it."""
    plain_import, plain_import_module = builtins.__import__, importlib.import_module
    limited = (setup.engine, "harness")

    def check(name: str, members: Sequence[str] = ()) -> None:
        if name.partition(".")[0] in limited and sys._getframe(2).f_code.co_filename.startswith(setup.folder):
            for wanted in [f"{name}.{member}" for member in members if member != "*"] or [name]:
                if not is_allowed(wanted, setup):
                    allowed = ", ".join(dict.fromkeys([setup.module_names[0], *setup.allowed_imports]))
                    raise ForbiddenImport(f"Tests may not import {wanted}. They may import {allowed}.")

    def checked_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if name.startswith(limited) and not level:
            check(name, fromlist or ())
        return plain_import(name, globals, locals, fromlist, level)

    def checked_import_module(name: str, package: str | None = None) -> ModuleType:
        check(name)
        return plain_import_module(name, package)

    builtins.__import__ = checked_import
    importlib.import_module = checked_import_module


def is_allowed(name: str, setup: SuiteSetup) -> bool:
    """An allowed module, a name inside one, or a package on the way to one."""
    return any(
        f"{name}.".startswith(f"{allowed}.") or allowed.startswith(f"{name}.")
        for allowed in (*setup.module_names, *setup.allowed_imports)
    )
