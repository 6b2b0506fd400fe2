"""Flax's two kinds of module. Flax is imported only by the code under test."""

import inspect
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import jax


def is_flax(api: str, value: Any, kind: str = "Module") -> bool:
    """`api` is "linen" or "nnx"."""
    return (library := sys.modules.get(f"flax.{api}")) is not None and isinstance(
        value, getattr(library, kind)
    )


class LinenModule(dict[str, Any]):
    """A linen module together with its `params`, which are its items. Its first call initialises it."""

    def __init__(self, module: Any, next_key: Callable[[], Any]) -> None:
        self._module, self._next_key = module, next_key
        self._others: dict[str, Any] | None = None  # the other collections
        if callable(module):
            self.__signature__ = inspect.signature(module.__call__)

    def __call__(self, /, *positional: Any, **keywords: Any) -> Any:
        return self._call("__call__", *positional, **keywords)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if not inspect.ismethod(found):
            return found
        method: Any = partial(self._call, name)
        method.__signature__ = inspect.signature(found)
        return method

    def __bool__(self) -> bool:
        return True

    def _call(self, method: str, /, *positional: Any, **keywords: Any) -> Any:
        def call(module: Any) -> Any:
            return getattr(module, method)(*positional, **keywords)

        key = self._next_key()
        keys = {"params": key, "dropout": key}  # linen folds each layer's path into them
        if self._others is not None:
            return self._module.apply({**self._others, "params": dict(self)}, rngs=keys, method=call)
        result, variables = self._module.init_with_output(keys, method=call)
        core = sys.modules["flax.core"]
        self._others = core.unfreeze(core.meta.unbox(variables))
        self.update(self._others.pop("params", {}))
        return result


def nnx_variables(module: Any) -> dict[str, Any]:
    """By their dotted names."""
    found = sys.modules["flax.nnx"].iter_graph(module)
    return {".".join(map(str, path)): each for path, each in found if is_flax("nnx", each, "Variable")}


def nnx_rngs(target: Any, positional: list[Any], keywords: dict[str, Any], seed: int) -> dict[str, Any]:
    """The argument `rngs`, if the constructor takes one and has not been given it."""
    if "flax.nnx" not in sys.modules or "rngs" in keywords:
        return {}
    # nnx's metaclass hides a class's signature.
    constructors = (
        [partial(vars(base)["__init__"], None) for base in target.__mro__[:-1] if "__init__" in vars(base)]
        if isinstance(target, type)
        else [target]
    )
    with suppress(TypeError, ValueError):  # the call itself will say what is wrong
        for signature in map(inspect.signature, constructors):
            if "rngs" in signature.parameters:
                is_given = "rngs" in signature.bind_partial(*positional).arguments
                return {} if is_given else {"rngs": sys.modules["flax.nnx"].Rngs(seed)}
            if all(each.kind != each.VAR_KEYWORD for each in signature.parameters.values()):
                break  # it hands no keywords on to its base
    return {}


def nnx_copy(module: Any) -> Any:
    """An nnx module may change only inside the transformation in which it was made."""
    return sys.modules["flax.nnx"].clone(module)


def copy_state_back(copy: Any, module: Any) -> None:
    """Such as the count of a random stream, or a cache."""
    own = nnx_variables(module)
    for name, variable in nnx_variables(copy).items():
        if name in own and not is_flax("nnx", variable, "Param"):
            own[name].set_value(jax.tree.map(concrete, variable.get_value()))


def concrete(value: Any) -> Any:
    """The numbers of a value that is being differentiated, or that was."""
    return value.to_concrete_value() if isinstance(value, jax.core.Tracer) else value
