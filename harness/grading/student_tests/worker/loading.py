"""Runs the files of a version. They import one another, and never a file of the student's."""

import builtins
import sys
from collections.abc import Mapping, Sequence
from enum import Enum
from functools import partial
from importlib import import_module
from pathlib import Path, PurePosixPath
from types import CodeType, ModuleType
from typing import Any

from harness.grading.student_tests.messages import SuiteSetup

# A test could replace the built-in ones, and so be handed the next version.
_BUILTINS = dict(vars(builtins))
_exec, _import, _build_class = exec, builtins.__import__, builtins.__build_class__


class HiddenModule(ModuleType):
    """A module of a version. Tests cannot import it."""

    __slots__ = ("file",)
    file: str  # empty for a package without an __init__.py


class VersionLoader:
    """A module is known by its path without a suffix, since it may be imported under several names."""

    def __init__(self, setup: SuiteSetup) -> None:
        self._setup = setup
        self._names = {each.file: each.names[0] for each in setup.modules}
        self._code: Mapping[str, CodeType] = {}
        self._given: Mapping[str, Any] = {}
        self._files: dict[PurePosixPath, str] = {}
        self._roots: list[PurePosixPath] = []
        self._modules: dict[PurePosixPath, HiddenModule] = {}
        self._supplied: dict[str, HiddenModule] = {}
        self._kept: dict[object, type] = {}

    def load(self, code: Mapping[str, CodeType], given: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
        """The names in each file. Each starts with those that are `given`."""
        self._code, self._given, self._modules = code, given, {}
        places = {_place_of(file): file for file in code}
        self._files = {folder: "" for file in code for folder in PurePosixPath(file).parents} | places
        folders = {PurePosixPath(file).parent for file in code}
        folders = {each for folder in folders for each in (folder, *folder.parents)}
        self._roots = sorted(folders, key=lambda each: (each in places, len(each.parts), each))
        for shown in self._setup.modules:
            try:
                if shown.file in code:
                    self._module(_place_of(shown.file))
            except Exception:
                if shown.has_part:  # any other may be optional, and fails again where it is needed
                    raise
        return {module.file: vars(module) for module in self._modules.values() if module.file}

    def is_kept(self, value: object) -> bool:
        """Whether it is a class that every version shares."""
        return any(value is cls for cls in self._kept.values())

    def _module(self, place: PurePosixPath) -> HiddenModule:
        parent = self._module(place.parent) if place.parts and place not in self._modules else None
        if place in self._modules:
            return self._modules[place]
        file = self._files[place]
        module = self._modules[place] = self._supplied.get(file) or self._new(place, file)
        if parent:
            setattr(parent, place.name, module)
        if file and file not in self._supplied:
            try:
                self._run(module)
            except BaseException:
                del self._modules[place]
                raise
        if file in self._setup.supplied:
            self._supplied[file] = module
        return module

    def _new(self, place: PurePosixPath, file: str) -> HiddenModule:
        module = HiddenModule(self._names.get(file) or ".".join(place.parts) or "solution")
        module.file = file
        importer = partial(self._import, PurePosixPath(file).parent)
        own = _BUILTINS | {"__import__": importer, "__build_class__": self._build_class}
        vars(module).update(self._given, __builtins__=own, __file__=str(Path(self._setup.folder, file)))
        if self._setup.engine in place.parts and file != f"{place}.py":
            vars(module)["__getattr__"] = partial(self._of_engine, place)
        return module

    def _run(self, module: HiddenModule) -> None:
        name = module.__name__
        is_listed = name in sys.modules
        sys.modules.setdefault(name, ModuleType(name))  # a dataclass looks for its module there
        try:
            _exec(self._code[module.file], vars(module))
        finally:
            if not is_listed:
                sys.modules.pop(name, None)

    def _import(
        self,
        folder: PurePosixPath,
        name: str,
        globals: Any = None,
        locals: Any = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        parts = name.split(".") if name else []
        if level:
            base = [folder, *folder.parents][min(level - 1, len(folder.parts))]
        else:
            roots = [] if parts[0] in sys.stdlib_module_names else self._roots
            base = next((root for root in roots if root / parts[0] in self._files), folder)
        place = base.joinpath(*parts)
        if place not in self._files or not (level or roots):
            return _import(self._in_engine(place, name) if level else name, None, None, fromlist, 0)
        module = self._module(place)
        for member in vars(module).get("__all__", ()) if "*" in (fromlist or ()) else fromlist or ():
            if member not in vars(module) and place / member in self._files:
                self._module(place / member)
        return module if fromlist else self._module(base / parts[0])

    def _in_engine(self, place: PurePosixPath, name: str) -> str:
        """The absolute name of what a relative import finds outside the version."""
        engine = self._setup.engine
        if engine in place.parts:
            return ".".join(place.parts[place.parts.index(engine) :])
        return f"{engine}.{name}".strip(".")

    def _of_engine(self, package: PurePosixPath, name: str) -> ModuleType:
        try:
            return import_module(self._in_engine(package / name, name))
        except ImportError:
            raise AttributeError(name) from None

    def _build_class(self, *args: Any, **kwargs: Any) -> Any:
        """No subclass can stand in for an enumeration or an exception, so the first one made is kept."""
        cls = _build_class(*args, **kwargs)
        if not (isinstance(cls, type) and issubclass(cls, Enum | BaseException)):
            return cls
        members = repr(list(cls)) if issubclass(cls, Enum) else ""
        return self._kept.setdefault((cls.__module__, cls.__qualname__, cls.__bases__, members), cls)


def _place_of(file: str) -> PurePosixPath:
    path = PurePosixPath(file)
    return path.parent if path.stem == "__init__" else path.with_suffix("")
