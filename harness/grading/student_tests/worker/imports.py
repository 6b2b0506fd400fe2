"""What the tests' imports find: our module under each of its names, and the allowed parts of the engine."""

import builtins
import importlib
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, SourceFileLoader
from pathlib import Path, PurePath, PureWindowsPath
from types import ModuleType
from typing import Any

from harness.grading.student_tests.messages import STUB_HELPER, ShownModule, SuiteSetup
from harness.grading.student_tests.worker.facade import Facade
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
    """First on the meta path, so that nothing put on `sys.path` can take a graded module's place."""

    def __init__(self, modules: Mapping[str, ModuleType], setup: SuiteSetup) -> None:
        self._modules = modules
        self._setup = setup

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        setup, graded = self._setup, [each for each in self._setup.modules if each.has_part]
        found = [each for each in graded if name in each.names]
        if any(folder.startswith(setup.folder) for folder in path or ()):
            found += [each for each in graded if name.endswith(f".{_last(each)}")]
        if found:
            module = self._modules[found[0].file]
            return ModuleSpec(name, AliasLoader(module), origin=module.__file__)
        # The engine as `src.engine`, from the top of a repository.
        _, engine, inner = f"{name}.".rpartition(f".{setup.engine}.")
        if engine and setup.engine_folder and not name.startswith(f"{setup.engine}."):
            with suppress(ModuleNotFoundError):
                return ModuleSpec(name, AliasLoader(importlib.import_module(f"{engine}{inner}".strip("."))))
        return None


class LostNames:
    """Last on the meta path: supplies the packages and names that the student had and we were not given."""

    def __init__(self, modules: Mapping[str, ModuleType], setup: SuiteSetup) -> None:
        self._setup = setup
        self._by_name = {name: modules[each.file] for each in reversed(setup.modules) for name in each.names}
        self._by_name |= {name: modules[file] for name, file in setup.lost_names.items()}

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        setup, lost = self._setup, self._setup.lost_packages.get(name)
        folders = [] if lost is None else [str(Path(setup.folder, lost))]
        if module := self._by_name.get(name):
            getattr(module, "__path__", []).extend(folders)
            return ModuleSpec(name, AliasLoader(module))
        if lost is None and not any(inner.startswith(f"{name}.") for inner in self._by_name):
            return None
        spec = ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = folders
        return spec


def provide(facade: Facade, setup: SuiteSetup, runner: StatementRunner) -> None:
    """Runs none of the student's code."""
    own, modules = OwnModules(facade, setup, runner), facade.modules
    sys.modules[STUB_HELPER] = own  # type: ignore[assignment]
    runner.load_files_in(setup.folder, own.statements)
    sys.meta_path[:] = [FacadeFinder(modules, setup), *sys.meta_path, LostNames(modules, setup)]
    sys.path += [str(Path(setup.folder, root)) for root in setup.import_roots]
    for shown in setup.modules:
        _describe(modules[shown.file], shown, setup.folder)
        own.fill(vars(modules[shown.file]), shown.entry)
    _follow_moved_files(setup)
    first = setup.modules[0].names[0]
    if first.partition(".")[0] in (first, setup.engine):
        importlib.import_module(first)
    for name, source in setup.engine_packages.items():
        own.extend(vars(importlib.import_module(name)), source, name, {})


def _last(shown: ShownModule) -> str:
    return shown.names[0].rpartition(".")[2]


def _describe(module: ModuleType, shown: ShownModule, folder: str) -> None:
    file = Path(folder, shown.entry)
    module.__file__ = str(file)
    module.__package__ = shown.own_name if file.stem == "__init__" else shown.own_name.rpartition(".")[0]
    module.__spec__ = ModuleSpec(module.__name__, AliasLoader(module), origin=str(file))
    # A folder of the module's name is a package too.
    folders = [
        str(each) for each in file.parents if each.name == _last(shown) and each.is_relative_to(folder)
    ]
    if folders or shown.file.endswith("__init__.py"):
        module.__path__ = folders


def _follow_moved_files(setup: SuiteSetup) -> None:
    """A test may load the module by a path that it had only on the student's machine."""
    plain = SourceFileLoader.get_data
    here = {PurePath(path).name: Path(setup.folder, path) for path in setup.stubs}

    def get_data(self: Any, path: str) -> bytes:
        try:
            return plain(self, path)
        except OSError:
            moved = here.get(PureWindowsPath(path).name)  # which splits at either slash
            if moved and moved.exists():
                return moved.read_bytes()
            raise

    SourceFileLoader.get_data = get_data  # type: ignore[method-assign]


def enforce_rule(setup: SuiteSetup) -> None:
    """Checked as each import runs, so a forbidden one costs only the tests that need it."""
    plain_import, plain_import_module = builtins.__import__, importlib.import_module
    limited = tuple(filter(None, (setup.engine, "harness")))
    own = (*setup.stubs, *setup.engine_packages.values())
    exempt = {str(Path(setup.folder, path)) for path in own if path not in setup.files}

    def check(name: str, members: Sequence[str] = ()) -> None:
        top, importer = name.partition(".")[0], sys._getframe(2)
        file, package = importer.f_code.co_filename, importer.f_globals.get("__package__") or ""
        is_test = file.startswith(setup.folder) and file not in exempt and not package.startswith(limited)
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
