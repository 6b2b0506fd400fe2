"""What tests import. It is the same for every version, and passes calls to the loaded one."""

import gc
import inspect
import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from marshal import loads
from random import Random
from types import ModuleType
from typing import Any

import numpy as np

from harness.grading.student_tests.messages import DISGUISE, SuiteSetup
from harness.grading.student_tests.worker.disguise import UnpatchedModules, is_library, with_idle_steps
from harness.grading.student_tests.worker.internals import writes_to
from harness.grading.student_tests.worker.loading import HiddenModule, VersionLoader
from harness.grading.student_tests.worker.rounding import with_last_bit

Place = tuple[str, str]  # a file of a version, and a name in it


class Facade:
    """Stands in for the code under test, and counts the calls made of it."""

    def __init__(self, setup: SuiteSetup) -> None:
        self.modules = {each.file: ModuleType(each.names[0]) for each in setup.modules}
        self.shown: dict[Place, Any] = {}
        self.calls = 0  # made by the tests, not by the code itself
        self._edited: list[Callable[[], object]] = []  # gives None once an array is gone
        self._depth = 0
        self._setup = setup
        self._loader = VersionLoader(setup)
        self._unpatched = UnpatchedModules()
        self._loaded: dict[str, dict[str, Any]] = {}
        self._classes: dict[Place, type] = {}
        self._rounded: tuple[tuple[str, str], ...] = ()
        self._last_bit = 0

    def load(self, bytecode: bytes) -> None:
        """What the tests have already imported now leads to this version."""
        is_first = not self._loaded
        files, self._rounded, self._last_bit = loads(bytecode)
        self._loaded = self._loader.load(files, {DISGUISE: partial(with_idle_steps, Random(bytecode))})
        for names in self._loaded.values():
            self._unpatched.put_in(names, is_first=is_first)
        for place, cls in self._classes.items():
            cls.__bases__ = (self._base(place),)
        for module in self._setup.modules if is_first else ():
            for name, members in module.surface.items():
                self.shown[module.file, name] = self._stand_in((module.file, name), members)

    def has(self, file: str, name: str) -> bool:
        """Whether tests may have a name that is no class or function of that file: a constant, an import."""
        names = self._loaded.get(file, {})
        if name not in names or name.startswith("__" if file in self._setup.supplied else "_"):
            return False
        return not isinstance(value := names[name], HiddenModule) or value.file in self.modules

    def value(self, file: str, name: str) -> Any:
        value = self._loaded[file][name]
        if isinstance(value, HiddenModule):
            return self.modules[value.file]
        if is_library(value):
            return sys.modules.get(value.__name__)  # and not our copy of it
        for place, shown in self.shown.items():
            if self._find(place) is value:
                return shown
        is_imported = sys.modules.get(getattr(value, "__module__", "")) and hasattr(value, "__name__")
        self.calls += file not in self._setup.supplied and not is_imported  # it may differ between versions
        return value

    def left_an_edit(self) -> bool:
        """Whether the code wrote into an argument that still exists, such as a constant of the suite."""
        if self._edited:
            gc.collect()
            self._edited = [reference for reference in self._edited if reference() is not None]
        return bool(self._edited)

    def _find(self, place: Place) -> Any:
        """None where a rewrite does without a helper."""
        return self._loaded.get(place[0], {}).get(place[1])

    def _base(self, place: Place) -> type:
        return found if isinstance(found := self._find(place), type) else type(place[1], (), {})

    def _stand_in(self, place: Place, members: list[str] | None) -> Any:
        found = self._find(place)
        if place[0] in self._setup.supplied or self._loader.is_kept(found):
            return found
        if members is None and not isinstance(found, type):
            return self._forwarder(place, place[1], partial(self._find, place))
        base = self._base(place)
        if members is None:  # a class that the file imports, or gives a second name
            members = [name for name in vars(base) if name == "__init__" or not name.startswith("_")]
        body: dict[str, Any] = {"__module__": self.modules[place[0]].__name__}
        for member in members:
            find = partial(self._member, place, member)
            plain = inspect.getattr_static(base, member, None)
            if inspect.isfunction(plain):
                body[member] = self._forwarder(place, member, find)
            elif isinstance(plain, staticmethod):
                body[member] = staticmethod(self._forwarder(place, member, find))
            elif not hasattr(plain, "__get__"):
                body[member] = _Attribute(self._count, find)
        self._classes[place] = _metaclass(type(base))(place[1], (base,), body)
        return self._classes[place]

    def _member(self, place: Place, member: str) -> Any:
        return getattr(self._find(place), member)

    def _count(self) -> None:
        self.calls += self._depth == 0

    def _forwarder(self, place: Place, name: str, find: Callable[[], Any]) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            self._count()
            arguments = (*args, *kwargs.values())
            before = list(map(_contents, arguments))
            self._depth += 1
            try:
                result = find()(*args, **kwargs)
            finally:
                self._depth -= 1
                for argument, contents in zip(arguments, before, strict=True):
                    if _contents(argument) != contents:
                        self._edited.append(_reference_to(argument))
            is_rounded = not self._depth and (place[1], name) in self._rounded
            return with_last_bit(result, self._last_bit, arguments) if is_rounded else result

        forward.__name__ = forward.__qualname__ = name
        forward.__module__ = self.modules[place[0]].__name__
        with suppress(TypeError, ValueError):
            vars(forward)["__signature__"] = inspect.signature(find())
        return forward


class _StandInType(type):
    """An object that the code makes for itself is an instance of the class that the tests know."""

    def __instancecheck__(cls, instance: object) -> bool:
        return cls.__subclasscheck__(type(instance))

    def __subclasscheck__(cls, subclass: type) -> bool:
        is_stand_in = not any(isinstance(base, _StandInType) for base in cls.__bases__)
        return type.__subclasscheck__(cls.__bases__[0] if is_stand_in else cls, subclass)


@cache
def _metaclass(own: type) -> type:
    return _StandInType if own is type else type(own.__name__, (_StandInType, own), {})


def _contents(argument: Any) -> object:
    """Changes when an array or a tensor is written to."""
    if isinstance(argument, np.ndarray):
        return argument.tobytes()
    data = None if hasattr(argument, "new_tensor") else getattr(argument, "data", None)  # vmap forbids that
    return data.tobytes() if isinstance(data, np.ndarray) else writes_to(argument)


def _reference_to(argument: Any) -> Callable[[], object]:
    """A weak one to the array that owns the memory, or a strong one where the owner is not known."""
    array = argument if isinstance(argument, np.ndarray) else argument.data
    owner = array if getattr(array, "base", None) is None else array.base
    return weakref.ref(owner) if isinstance(owner, np.ndarray) and owner.flags.owndata else lambda: argument


class _Attribute:
    """A class attribute. Reading it is a use of the module, just as a call is."""

    def __init__(self, count: Callable[[], None], find: Callable[[], Any]) -> None:
        self._count = count
        self._find = find

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        self._count()
        return self._find()
