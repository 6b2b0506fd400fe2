"""Keras 3, on the back end of its own that it was started with: JAX or torch."""

import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Any

from harness.calling.backends import FRAMEWORKS, PLAIN
from harness.calling.backends.keras_engine import ENGINES, choose_engine
from harness.calling.errors import BindingError
from harness.spec import Array

choose_engine()
keras = import_module("keras")
ENGINE = keras.backend.backend()
_Engine: Any = import_module((FRAMEWORKS[ENGINE] if ENGINE in ENGINES else PLAIN).backend).BACKEND


class KerasBackend(_Engine):  # type: ignore[misc]
    """Arrays and gradients are the engine's. Keras adds its layers, variables, dtype policy and seeds."""

    name, lists_parameters = "keras", "get_weights"

    def __init__(self, device: str = "cpu") -> None:
        if ENGINE not in ENGINES:
            raise BindingError(
                "framework",
                f"Keras is running on {ENGINE}, and can be tested only on {' or '.join(ENGINES)}. "
                "Set KERAS_BACKEND to one of those, here and wherever the code sets it.",
            )
        super().__init__(device)

    @contextmanager
    def running(self, dtype: str) -> Iterator[None]:
        """A layer takes its dtype from the policy at the time when it is made."""
        with super().running(dtype), ExitStack() as settings:
            keras.config.set_floatx(dtype if dtype == "float64" else "float32")
            keras.config.set_dtype_policy(dtype)
            if dtype == "float64" and hasattr(keras.config, "set_x64_mode"):  # or each result has 32 bits
                settings.callback(keras.config.set_x64_mode, keras.config.x64_mode())
                keras.config.set_x64_mode("explicit_x64")
            if ENGINE == "torch":  # where Keras would take any GPU
                settings.enter_context(keras.device(self.device))
            yield

    def array(self, name: str, value: Any) -> Array:
        array: Array = super().array(name, value.value if isinstance(value, keras.Variable) else value)
        return array

    constant_array = array

    def prepare(self, module: Any, dtype: str) -> bool:
        """A layer may count as built while those inside it are not."""
        return isinstance(module, keras.Layer) or super().prepare(module, dtype)

    def parameters(self, module: Any) -> dict[str, Any]:
        if not isinstance(module, keras.Layer):
            return dict(super().parameters(module))
        unnamed = {id(weight): weight for weight in module.weights}
        named = {name: unnamed.pop(id(each)) for name, each in _variables(module) if id(each) in unnamed}
        return named | {
            f"weights.{at}": each for at, each in enumerate(module.weights) if id(each) in unnamed
        }

    def assign(self, module: Any, values: Mapping[str, Array], held: Mapping[str, Any], dtype: str) -> None:
        for name, array in values.items():
            if isinstance(held[name], keras.Variable):
                held[name].assign(self.constant(array, dtype))
            else:
                super().assign(module, {name: array}, held, dtype)

    def gradient(self, name: str, tensor: Any) -> Array | None:
        is_wrapped = ENGINE == "torch" and isinstance(tensor, keras.Variable)
        gradient: Array | None = super().gradient(name, tensor.value if is_wrapped else tensor)
        return gradient

    def generator(self, seed: int) -> Any:
        super().generator(seed)
        keras.utils.set_random_seed(int(seed))
        return keras.random.SeedGenerator(int(seed))

    # How the JAX back end reaches a variable.

    def is_trained(self, parameter: Any) -> bool:
        is_variable = isinstance(parameter, keras.Variable)
        return bool(parameter.trainable if is_variable else super().is_trained(parameter))

    def value_of(self, module: Any, name: str, parameter: Any) -> Any:
        is_variable = isinstance(parameter, keras.Variable)
        return parameter.value if is_variable else super().value_of(module, name, parameter)

    def replace(self, module: Any, name: str, parameter: Any, value: Any) -> None:
        if isinstance(parameter, keras.Variable):
            parameter.assign(value)
        else:
            super().replace(module, name, parameter, value)


def _variables(owner: Any, above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """By their attributes. Keras's own paths will not do: they number each new layer that has no name."""
    if isinstance(owner, keras.Layer):
        # Its private lists hold everything a second time.
        parts = [(n, p) for n, p in vars(owner).items() if n[0] != "_" or not isinstance(p, list | dict)]
        parts += vars(owner).get("_modules", {}).items()  # where torch keeps them
    else:
        parts = list(owner.items() if isinstance(owner, dict) else enumerate(owner))
    for attribute, part in parts:
        if isinstance(part, keras.Variable):
            yield _name_of(str(attribute), part), part
        elif isinstance(part, keras.Layer | dict | list | tuple) and id(part) not in above:
            name = _name_of(str(attribute), part)
            yield from ((f"{name}.{inner}", each) for inner, each in _variables(part, (*above, id(owner))))


def _name_of(attribute: str, part: Any) -> str:
    """What is private goes by the name that it was given, if any: `_query_dense` is `query`."""
    given = getattr(part, "name", "")
    is_automatic = re.sub(r"[_\d]", "", given) == re.sub(r"[_\d]", "", type(part).__name__.lower())
    return given if attribute.startswith("_") and given.isidentifier() and not is_automatic else attribute


keras.utils.set_random_seed(0)  # the same code must get the same report

BACKEND = KerasBackend
