"""One layer of a model as a module of its own, for the bindings that `harness bind --layer` writes."""

import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from harness.scanning.inputs.example import ExampleCall, main_tensor
from harness.scanning.inputs.guessing import guess_example
from harness.scanning.target import ScanTarget, function_named, made_by

_LARGEST_SINE = 2.0  # with room for YaRN's factor


class _Finished(BaseException):
    """What was wanted has been reached, so the rest need not run. The model's own handlers let it through."""


class LayerInModel(nn.Module):
    """Runs the model up to the layer, and gives the layer other inputs in place of those that it `takes`.

    So the layer gets its masks, rotary tables and cache from the model's own code. `model` is a module, or
    names a function that makes one. `after` and `until` name parts of the layer: a norm whose result is the
    input, and the projection whose result is the output. `time_first` is of the layer's inputs.
    """

    def __init__(
        self,
        model: nn.Module | str,
        layer: str,
        takes: Sequence[str],
        after: str = "",
        until: str = "",
        time_first: bool = False,
    ) -> None:
        super().__init__()
        made = made_by(_maker(model), model) if isinstance(model, str) else ScanTarget(model)
        self.layer, self.model = made.model.get_submodule(layer), made.model.eval()
        self.takes, self.after, self.until = takes, after, until
        self.example, self.time_first = example_of(made), time_first
        with torch.no_grad():
            call, _ = self._run(self.example.copied(), {})
        self.shapes = [self._sizes(self._taken(call, name)) for name in takes]

    def forward(self, *inputs: Tensor, **arguments: Any) -> tuple[Tensor | None, Any]:
        """`arguments` go to the model. Returns the layer's output, and the cache that it was given."""
        sizes = [(old[1], self._sizes(new)[1]) for old, new in zip(self.shapes, inputs, strict=True)]
        rows = self.shapes[0][0], self._sizes(inputs[0])[0]
        tensors = self.example.tensors.items()
        first = next(iter(self.example.tensors.values()), None)
        lengths, resized = dict(sizes[::-1]), {}
        for _, each in tensors:
            turn = self.time_first and _is_time_first(each, rows[0], lengths)
            new = _resized(
                each.transpose(0, 1) if turn else each, rows, lengths, each is first, inputs[0].dtype
            )
            resized[id(each)] = new.transpose(0, 1).contiguous() if turn else new
        given = {place: copy.deepcopy(each) for place, each in self.example.given.items() if _is_cache(each)}
        call = self.example.having({(place,): each for place, each in given.items()})
        call = call.having({place: resized[id(each)] for place, each in tensors})
        call = call.having({_place(call, name): each for name, each in arguments.items()})
        seen, result = self._run(call, dict(zip(self.takes, inputs, strict=True)))
        return main_tensor(result), next(filter(_is_cache, seen.given.values()), None)

    def _sizes(self, tensor: Tensor) -> tuple[int, int]:
        """Its rows and its tokens."""
        return tensor.shape[self.time_first], tensor.shape[not self.time_first]

    def _run(self, call: ExampleCall, inputs: Mapping[str, Tensor]) -> tuple[ExampleCall, Any]:
        """The layer's call, and its result. It is made outside the model's checkpoints and `no_grad`."""
        calls: list[ExampleCall] = []
        results: list[Any] = []

        def enter(_: nn.Module, args: Any, kwargs: Any) -> None:
            own = ExampleCall(self.layer, args, kwargs)
            new = {id(self._taken(own, name)): each for name, each in inputs.items()}
            calls.append(own.having({at: new[id(old)] for at, old in own.tensors.items() if id(old) in new}))
            raise _Finished

        def leave(_: nn.Module, __: Any, result: Any) -> None:
            results.append(result)
            raise _Finished

        with self.layer.register_forward_pre_hook(enter, with_kwargs=True, prepend=True), suppress(_Finished):
            self.model(*call.args, **call.kwargs)
        with ExitStack() as hooks, suppress(_Finished):
            hooks.enter_context(self.layer.get_submodule(self.until).register_forward_hook(leave))
            if self.after and inputs:
                norm = self.layer.get_submodule(self.after)
                hooks.enter_context(norm.register_forward_hook(lambda *_: inputs[self.takes[0]]))
            for each in calls:
                self.layer(*each.args, **each.kwargs)
        if not results:
            raise LookupError("the model does not call that layer on its example inputs")
        return calls[0], results[0]

    @staticmethod
    def _taken(call: ExampleCall, name: str) -> Tensor:
        named = {call.name(place): each for place, each in call.tensors.items()}
        if name not in named:
            raise LookupError(f"`takes` names `{name}`, and the layer's arrays are {', '.join(named)}")
        return named[name]


def example_of(target: ScanTarget) -> ExampleCall:
    if target.args or target.kwargs:
        return ExampleCall(target.model, target.args, target.kwargs)
    return guess_example(target.model)


def _is_cache(value: Any) -> bool:
    return "cache" in type(value).__name__.lower()


def _place(call: ExampleCall, name: str) -> tuple[Any, ...]:
    return call.place(name) if name in call.parameters else (name,)


@cache
def _maker(text: str) -> Callable[[], Any]:
    """A file is named relative to the binding, whose folder leads the import path."""
    file, _, name = text.rpartition(":")
    found = next((path for folder in sys.path if (path := Path(folder, file)).is_file()), file)
    make: Callable[[], Any] = function_named(f"{found}:{name}")[0]
    return make


def _is_time_first(tensor: Tensor, rows: int, lengths: Mapping[int, int]) -> bool:
    return tensor.ndim in (2, 3) and tensor.shape[1] == rows != len(tensor) and len(tensor) in lengths


def _resized(
    tensor: Tensor, rows: tuple[int, int], lengths: Mapping[int, int], is_main: bool, dtype: torch.dtype
) -> Tensor:
    """An example input for another batch. `rows` and `lengths` give each old size with its new one.

    Tokens are repeated as needed. A table for each position is only cut, so the example limits the length.
    """
    is_real = tensor.is_floating_point() or tensor.is_complex()
    if tensor.ndim == 3 and tensor.shape[1] == 1 and len(tensor) > rows[0] and len(tensor) % rows[0] == 0:
        tensor = tensor[: len(tensor) // rows[0]].repeat(rows[1], 1, 1)  # with the heads folded into it
        axes = [2]
    elif (
        tensor.ndim > 1 and len(tensor) == rows[0] and (rows[0] not in lengths or tensor.shape[1] in lengths)
    ):
        tensor, axes = tensor[:1].expand(rows[1], *tensor.shape[1:]), list(range(1, tensor.ndim))
    else:
        axes = list(range(tensor.ndim))
    axes = [axis for axis in axes if tensor.shape[axis] in lengths]
    if is_real and (is_main or _holds_sines(tensor)):
        axes = axes[
            : 0 if is_main and tensor.ndim > 3 else 1
        ]  # an image has no tokens, and channels are none
    for axis in axes:
        old = tensor.shape[axis]
        places = torch.arange(lengths[old], device=tensor.device)
        if not is_real and not is_main and (tensor == torch.arange(old, device=tensor.device)).all():
            tensor = places.expand(*tensor.shape[:-1], -1)
        else:
            repeats = is_main or (not is_real and len(axes) == 1)
            tensor = tensor.index_select(axis, places % old if repeats else places)
    return tensor.to(dtype, copy=True) if tensor.is_floating_point() else tensor.clone()


def _holds_sines(tensor: Tensor) -> bool:
    size = tensor.abs()
    return bool(size.max() <= _LARGEST_SINE and (size != size.round()).any())
