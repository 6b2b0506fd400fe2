"""What the tests' imports find: our module under each of its names, and the allowed parts of the engine."""

import builtins
import importlib
import sys
from collections.abc import Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePath, PureWindowsPath
from types import ModuleType
from typing import Any

from harness.grading.student_tests.messages import STUB_HELPER, SuiteSetup
from harness.grading.student_tests.worker.own_code import OwnModules
from harness.grading.student_tests.worker.statements import StatementRunner


class ForbiddenImport(ImportError):
    """A test broke the assignment's import rule."""


class AliasLoader(Loader):
    """Gives a module that exists one more name."""

    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = self._module


class FacadeFinder:
    """First on the meta path, so that nothing put on `sys.path` can take the module's place."""

    def __init__(self, module: ModuleType, setup: SuiteSetup) -> None:
        self._module = module
        self._setup = setup

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        setup, last = self._setup, self._module.__name__.rpartition(".")[2]
        in_suite = any(folder.startswith(setup.folder) for folder in path or ())
        if name in setup.module_names or (in_suite and name.endswith(f".{last}")):
            return ModuleSpec(name, AliasLoader(self._module), origin=self._module.__file__)
        # The engine as `src.engine`, from the top of a repository.
        _, engine, inner = f"{name}.".rpartition(f".{setup.engine}.")
        if engine and setup.engine_folder and not name.startswith(f"{setup.engine}."):
            with suppress(ModuleNotFoundError):
                return ModuleSpec(name, AliasLoader(importlib.import_module(f"{engine}{inner}".strip("."))))
        return None


class LostNames:
    """Last on the meta path: supplies the packages and names that the student had and we were not given."""

    def __init__(self, module: ModuleType, setup: SuiteSetup) -> None:
        self._module = module
        self._setup = setup

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        setup = self._setup
        if name in setup.lost_names:
            return ModuleSpec(name, AliasLoader(self._module))
        spec = ModuleSpec(name, None, is_package=True)
        if name in setup.lost_packages:
            spec.submodule_search_locations = [str(Path(setup.folder, setup.lost_packages[name]))]
        elif not any(inner.startswith(f"{name}.") for inner in (*setup.module_names, *setup.lost_names)):
            return None
        return spec


def provide(module: ModuleType, setup: SuiteSetup, runner: StatementRunner) -> None:
    own = OwnModules(module, setup, runner)
    sys.modules[STUB_HELPER] = own  # type: ignore[assignment]
    runner.load_files_in(setup.folder, own.statements)
    sys.meta_path[:] = [FacadeFinder(module, setup), *sys.meta_path, LostNames(module, setup)]
    sys.path += [str(Path(setup.folder, root)) for root in setup.import_roots]

    file = Path(setup.folder, setup.entry)
    module.__file__ = str(file)
    module.__package__ = setup.own_name if file.stem == "__init__" else setup.own_name.rpartition(".")[0]
    module.__spec__ = ModuleSpec(module.__name__, AliasLoader(module), origin=str(file))
    # A folder of the module's name is a package too.
    last = module.__name__.rpartition(".")[2]
    if folders := [
        str(each) for each in file.parents if each.name == last and each.is_relative_to(setup.folder)
    ]:
        module.__path__ = folders
    own.fill(vars(module), setup.entry)
    _follow_moved_files(setup)
    importlib.import_module(module.__name__)
    for name, source in setup.engine_packages.items():
        own.extend(vars(importlib.import_module(name)), source, name, {})


def _follow_moved_files(setup: SuiteSetup) -> None:
    """A test may load the module by a path that it had only on the student's machine."""
    plain = SourceFileLoader.get_data
    here = {PurePath(path).name: Path(setup.folder, path) for path in (*setup.own_modules, setup.entry)}

    def get_data(self: Any, path: str) -> bytes:
        try:
            return plain(self, path)
        except OSError:
            if moved := here.get(PureWindowsPath(path).name):  # which splits at either slash
                return moved.read_bytes()
            raise

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign]


def enforce_rule(setup: SuiteSetup) -> None:
    """Checked as each import runs, so a forbidden one costs only the tests that need it."""
    plain_import, plain_import_module = builtins.__import__, importlib.import_module
    limited = (setup.engine, "harness")
    own = (*setup.own_modules, *setup.engine_packages.values())
    exempt = {str(Path(setup.folder, path)) for path in own if path not in setup.files}

    def check(name: str, members: Sequence[str] = ()) -> None:
        top, importer = name.partition(".")[0], sys._getframe(2)
        file, package = importer.f_code.co_filename, importer.f_globals.get("__package__") or ""
        is_test = (
            file.startswith(setup.folder) and file not in exempt and not package.startswith(setup.engine)
        )
        if top in limited and is_test:
            for wanted in [f"{name}.{member}" for member in members if member != "*"] or [name]:
                if not is_allowed(wanted, setup):
                    allowed = ", ".join(dict.fromkeys([setup.module_names[0], *setup.allowed_imports]))
                    raise ForbiddenImport(f"Tests may not import {wanted}. They may import {allowed}.")

    def checked_import(
        name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        if name.startswith(limited) and not level and fromlist != []:  # pickle's imports come with a list
            check(name, fromlist or ())
        if level and str((globals or {}).get("__file__")).startswith(setup.folder):
            package = globals.get("__package__") or ""
            if level > (package.count(".") + 1 if package else 0):
                return _import_without_package(name, fromlist, setup)
        return plain_import(name, globals, locals, fromlist, level)

    def checked_import_module(name: str, package: str | None = None) -> ModuleType:
        if name.startswith(limited):
            check(name)
        return plain_import_module(name, package)

    builtins.__import__ = checked_import
    importlib.import_module = checked_import_module


def _import_without_package(name: str, members: Sequence[str], setup: SuiteSetup) -> ModuleType:
    """A relative import, in a file that was handed in without the package around it."""
    if not name:
        package = ModuleType("package")
        vars(package).update({member: importlib.import_module(member) for member in members})
        return package
    in_engine = (
        setup.engine_folder and Path(setup.engine_folder, setup.engine, name.partition(".")[0]).exists()
    )
    return __import__(f"{setup.engine}.{name}" if in_engine else name, fromlist=members)


def is_allowed(name: str, setup: SuiteSetup) -> bool:
    """An allowed module, a name inside one, or a package on the way to one."""
    return any(
        f"{name}.".startswith(f"{allowed}.") or allowed.startswith(f"{name}.")
        for allowed in (*setup.module_names, *setup.allowed_imports)
    )
