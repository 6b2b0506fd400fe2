"""The base class of layers: it keeps track of their parameters and sublayers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from tinyllm.autograd.tensor import Tensor


class Module:
    """Assigning a Module, or a Tensor that requires grad, to an attribute registers it."""

    _registered: dict[str, Tensor | Module]
    training: bool

    def __init__(self) -> None:
        vars(self).update(_registered={}, training=True)

    def __setattr__(self, name: str, value: object) -> None:
        if "_registered" not in self.__dict__:
            raise AttributeError(f"call super().__init__() before setting self.{name}")
        if isinstance(value, Module) or (isinstance(value, Tensor) and value.requires_grad):
            self._registered[name] = value
        else:
            self._registered.pop(name, None)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        self._registered.pop(name, None)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.forward(*args, **kwargs)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def named_modules(self, prefix: str = "") -> Iterator[tuple[str, Module]]:
        """This module, then its descendants in order of assignment."""
        yield prefix, self
        for name, child in self._registered.items():
            if isinstance(child, Module):
                yield from child.named_modules(f"{prefix}.{name}" if prefix else name)

    def named_parameters(self) -> Iterator[tuple[str, Tensor]]:
        """Own parameters, then the children's. A shared one comes once, under its first name."""
        seen = set()
        for path, module in self.named_modules():
            for name, value in module._registered.items():
                if isinstance(value, Tensor) and id(value) not in seen:
                    seen.add(id(value))
                    yield f"{path}.{name}" if path else name, value

    def parameters(self) -> Iterator[Tensor]:
        return (parameter for _, parameter in self.named_parameters())

    def train(self, mode: bool = True) -> Self:
        for _, module in self.named_modules():
            module.training = mode
        return self

    def eval(self) -> Self:
        return self.train(False)

    def zero_grad(self) -> None:
        for parameter in self.parameters():
            parameter.grad = None

    def state_dict(self) -> dict[str, NDArray[Any]]:
        return {name: parameter.data.copy() for name, parameter in self.named_parameters()}

    def load_state_dict(self, sd: Mapping[str, ArrayLike], strict: bool = True) -> None:
        """Copy values into the parameters' own arrays. On an error, none has changed."""
        own = dict(self.named_parameters())
        if strict and own.keys() != sd.keys():
            missing, unexpected = sorted(own.keys() - sd.keys()), sorted(sd.keys() - own.keys())
            raise KeyError(f"missing parameters: {missing}; unexpected: {unexpected}")
        values = {name: np.array(sd[name], dtype=own[name].dtype) for name in own if name in sd}
        for name, value in values.items():
            if value.shape != own[name].shape:
                raise ValueError(f"{name} has shape {own[name].shape}, but the value has {value.shape}")
        for name, value in values.items():
            own[name].data[...] = value
