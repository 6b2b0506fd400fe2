"""Keeps the operations that a version performs from identifying it, as the rewriter does for its text."""

from collections.abc import Callable
from random import Random
from types import ModuleType
from typing import Any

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
    if not hasattr(result, "requires_grad"):
        return result
    same = result
    for step in random.choices(_IDLE, k=random.randint(1, MAX_STEPS)):
        same = step(same)
    return same if same.requires_grad else result  # a mutant's fault may be to share that memory


class UnpatchedModules:
    """Copies of the libraries that the first version imports, made before a test can put spies in them."""

    def __init__(self, names: dict[str, Any]) -> None:
        self._copies: dict[ModuleType, ModuleType] = {}
        for module in (value for value in names.values() if isinstance(value, ModuleType)):
            self._copies[module] = copy = ModuleType(module.__name__)
            vars(copy).update(vars(module))

    def put_in(self, names: dict[str, Any]) -> None:
        modules = {name: value for name, value in names.items() if isinstance(value, ModuleType)}
        names.update({name: self._copies.get(module, module) for name, module in modules.items()})
