"""The module that tests import. It is the same for every version, and passes calls to the loaded one."""

import gc
import inspect
import weakref
from collections.abc import Callable
from functools import partial
from marshal import loads
from random import Random
from types import ModuleType
from typing import Any

import numpy as np

from harness.grading.student_tests.messages import DISGUISE
from harness.grading.student_tests.worker.disguise import UnpatchedModules, with_idle_steps
from harness.grading.student_tests.worker.internals import writes_to

_exec = exec  # a test could replace the built-in one, and so be handed the next version


class Facade:
    """Stands in for the module under test, and counts the calls made of it."""

    def __init__(self, name: str, surface: dict[str, list[str] | None]) -> None:
        self.module = ModuleType(name)
        self.calls = 0  # made by the tests, not by the module itself
        self._edited: list[Callable[[], object]] = []  # gives None once an array is gone
        self._depth = 0
        self._surface = surface
        self._loaded: dict[str, Any] = {}
        self._classes: dict[str, type] = {}

    def load(self, bytecode: bytes) -> None:
        """What the tests have already imported now leads to this version."""
        first = not self._loaded
        self._loaded = {
            "__name__": self.module.__name__,
            DISGUISE: partial(with_idle_steps, Random(bytecode)),
        }
        _exec(loads(bytecode), self._loaded)
        if first:
            self._unpatched = UnpatchedModules(self._loaded)
        self._unpatched.put_in(self._loaded)
        for name, cls in self._classes.items():
            cls.__bases__ = (self._loaded[name],)
        if first:
            for name, members in self._surface.items():
                shown = self._class(name, members) if members is not None else self._function(name)
                setattr(self.module, name, shown)

    def left_an_edit(self) -> bool:
        """Whether the module wrote into an argument that still exists, such as a constant of the suite."""
        if self._edited:
            gc.collect()
            self._edited = [reference for reference in self._edited if reference() is not None]
        return bool(self._edited)

    def _function(self, name: str) -> Callable[..., Any]:
        return self._forwarder(name, lambda: self._loaded[name])

    def _class(self, name: str, members: list[str]) -> type:
        body: dict[str, Any] = {"__module__": self.module.__name__}
        for member in members:
            find = partial(self._member, name, member)
            is_method = inspect.isfunction(getattr(self._loaded[name], member, None))
            body[member] = self._forwarder(member, find) if is_method else _Attribute(self._count, find)
        self._classes[name] = type(name, (self._loaded[name],), body)
        return self._classes[name]

    def _member(self, name: str, member: str) -> Any:
        return getattr(self._loaded[name], member)

    def _count(self) -> None:
        self.calls += self._depth == 0

    def _forwarder(self, name: str, find: Callable[[], Any]) -> Callable[..., Any]:
        def forward(*args: Any, **kwargs: Any) -> Any:
            self._count()
            arguments = (*args, *kwargs.values())
            before = list(map(_contents, arguments))
            self._depth += 1
            try:
                return find()(*args, **kwargs)
            finally:
                self._depth -= 1
                for argument, contents in zip(arguments, before, strict=True):
                    if _contents(argument) != contents:
                        self._edited.append(_reference_to(argument))

        forward.__name__ = forward.__qualname__ = name
        forward.__module__ = self.module.__name__
        vars(forward)["__signature__"] = inspect.signature(find())
        return forward


def _contents(argument: Any) -> object:
    """Changes when an array or a tensor is written to."""
    if isinstance(argument, np.ndarray):
        return argument.tobytes()
    data = getattr(argument, "data", None)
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
