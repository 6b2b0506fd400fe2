"""Keeps the operations that a version performs from identifying it, as the rewriter does for its text."""

from collections.abc import Callable
from random import Random
from types import ModuleType
from typing import Any

from harness.grading.student_tests.worker.loading import HiddenModule

MAX_STEPS = 3
_IDLE: tuple[Callable[[Any], Any], ...] = (
    lambda x: x * 1,
    lambda x: x / 1,
    lambda x: x - 0,
    lambda x: -(-x),  # noqa: B002
    lambda x: x[...],
)  # exact, in the values and in the gradients


def with_idle_steps(random: Random, result: Any) -> Any:
    """The same values, from a graph that differs on each call."""
    if type(result) is tuple:
        return tuple(with_idle_steps(random, each) for each in result)
    if not hasattr(result, "requires_grad") or "float" not in str(getattr(result, "dtype", "float")):
        return result
    same = result
    for step in random.choices(_IDLE, k=random.randint(1, MAX_STEPS)):
        same = step(same)
    # A mutant's fault may be to share that memory, and a parameter must stay the same object.
    return same if same.requires_grad and not getattr(result, "is_leaf", False) else result


class UnpatchedModules:
    """Copies of the libraries that the first version imports, made before a test can put spies in them."""

    def __init__(self) -> None:
        self._copies: dict[ModuleType, ModuleType] = {}

    def put_in(self, names: dict[str, Any], *, is_first: bool) -> None:
        for name, module in list(names.items()):
            if is_first and is_library(module) and module not in self._copies:
                self._copies[module] = copy = ModuleType(module.__name__)
                vars(copy).update(vars(module))
            if is_library(module):
                names[name] = self._copies.get(module, module)


def is_library(value: object) -> bool:
    return isinstance(value, ModuleType) and not isinstance(value, HiddenModule)
