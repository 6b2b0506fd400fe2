"""A model's example inputs, with the name of each."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor, nn

from harness.scanning.inputs.batch import Place
from harness.scanning.state import HALF

Parameter = inspect.Parameter


@dataclass(frozen=True)
class ExampleCall:
    """The arguments that the user calls the model with."""

    model: nn.Module
    args: Sequence[Any]
    kwargs: Mapping[str, Any]

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """Of `forward`. A wrapper that passes everything on has those of what it wraps."""
        module = self.model
        while True:
            try:
                found = inspect.signature(module.forward).parameters
            except (TypeError, ValueError):
                return {}
            named = {n: p for n, p in found.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
            if named or len(children := list(module.children())) != 1:
                return named
            module = children[0]

    @cached_property
    def given(self) -> dict[Any, Any]:
        return {**dict(enumerate(self.args)), **self.kwargs}

    @cached_property
    def tensors(self) -> dict[Place, Tensor]:
        """In the order of the signature."""
        order = {self.place(name)[0]: number for number, name in enumerate(self.parameters)}
        return dict(_tensors(dict(sorted(self.given.items(), key=lambda item: order.get(item[0], 99))), ()))

    def name(self, place: Place) -> str:
        first, names = place[0], list(self.parameters)
        if isinstance(first, int):
            first = names[first] if first < len(names) else f"argument {first}"
        return ".".join(map(str, (first, *place[1:])))

    def place(self, name: str) -> Place:
        position = list(self.parameters).index(name)
        return (position,) if position < len(self.args) else (name,)

    def unset(self) -> list[str]:
        """The parameters that the example leaves at None."""
        return [n for n, p in self.parameters.items() if self.given.get(self.place(n)[0], p.default) is None]

    def having(self, values: Mapping[Place, Any]) -> "ExampleCall":
        given = self.given
        for place, value in values.items():
            given = _with(given, place, value)
        args = [given[position] for position in range(len(self.args))]
        return ExampleCall(self.model, args, {k: v for k, v in given.items() if isinstance(k, str)})

    def copied(self) -> "ExampleCall":
        """A tensor that is passed twice stays one."""
        copies = {id(each): each.clone() for each in self.tensors.values()}
        return self.having({place: copies[id(each)] for place, each in self.tensors.items()})

    def widened(self) -> "ExampleCall":
        """In the dtype of the model's weights, if those have left half precision."""
        if any(each.dtype in HALF for each in self.model.parameters()):
            return self
        wide = {id(each): each.float() for each in self.tensors.values() if each.dtype in HALF}
        return self.having(
            {place: wide[id(each)] for place, each in self.tensors.items() if id(each) in wide}
        )

    def run(self) -> Any:
        """On copies, since a model may write into its inputs."""
        call = self.copied()
        return self.model(*call.args, **call.kwargs)


def main_tensor(result: Any) -> Tensor | None:
    """The first array of real numbers in what a module returned. A loss is passed over."""
    if not isinstance(result, Tensor | Mapping | list | tuple):
        result = getattr(result, "__dict__", {})
    found = (each for _, each in _tensors(result, ()))
    return next((each for each in found if each.is_floating_point() and each.ndim), None)


def _tensors(value: Any, place: Place) -> Iterator[tuple[Place, Tensor]]:
    if isinstance(value, Tensor):
        yield place, value
    elif isinstance(value, Mapping | list | tuple):
        for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors(each, (*place, key))


def _with(whole: Any, place: Place, value: Any) -> Any:
    if not place:
        return value
    key = place[0]
    if isinstance(whole, Mapping):
        return {**whole, key: _with(whole.get(key), place[1:], value)}
    items = [*whole[:key], _with(whole[key], place[1:], value), *whole[key + 1 :]]
    return getattr(whole, "_make", type(whole))(items)
