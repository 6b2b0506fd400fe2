"""Shows a function what each module takes and gives, and lets it put another tensor in that place."""

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from harness.scanning.inputs.batch import Batch
from harness.scanning.inputs.example import main_tensor
from harness.scanning.inputs.interface import ModelInterface
from harness.scanning.inputs.masks import MASK_NAME


class Site(NamedTuple):
    """An argument, or the output, of one call of a module."""

    module: str
    call: int
    argument: int | str | None = None


OUTPUT = Site("", 0)
Visit = Callable[[Site, Tensor, Batch], Tensor | None]  # the batch has the tokens of this call


def watch(
    interface: ModelInterface, batch: Batch, paths: Iterable[str], visit: Visit, inputs: bool = True
) -> None:
    """Feeds the batch to the model. What the model itself returns is always visited."""
    calls: Counter[str] = Counter()
    fed = batch

    def start(tokens: Batch) -> None:
        nonlocal fed
        fed = tokens
        calls.clear()

    def enter(path: str, _: nn.Module, args: Any, kwargs: Any) -> Any:
        seen: dict[int, Any] = {}  # one tensor that is passed twice stays one

        def visited(key: int | str, value: Any) -> Any:
            if not (isinstance(value, Tensor) and value.is_floating_point()) or MASK_NAME.search(str(key)):
                return value
            if id(value) not in seen:
                other = visit(Site(path, calls[path], key), value, fed)
                seen[id(value)] = value if other is None else other
            return seen[id(value)]

        return tuple(visited(*each) for each in enumerate(args)), {
            k: visited(k, v) for k, v in kwargs.items()
        }

    def leave(path: str, _: nn.Module, __: Any, result: Any) -> Any:
        site, tensor = Site(path, calls[path]), main_tensor(result)
        calls[path] += 1
        other = None if tensor is None else visit(site, tensor, fed)
        return None if other is None else swapped(result, tensor, other)

    with ExitStack() as hooks:
        for path in paths:
            module = interface.example.model.get_submodule(path)
            if not path or isinstance(module, torch.jit.ScriptModule):
                continue
            if inputs:
                hook = partial(enter, path)
                hooks.enter_context(module.register_forward_pre_hook(hook, prepend=True, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(partial(leave, path)))
        for result in interface.feed(batch, start):
            if (output := main_tensor(result)) is not None:
                visit(OUTPUT, output, fed)


def swapped(result: Any, old: Tensor | None, new: Tensor) -> Any:
    """What a module returned, with one tensor in place of another."""
    if isinstance(result, list | tuple):
        return getattr(result, "_make", type(result))([swapped(each, old, new) for each in result])
    if isinstance(result, dict):
        for key in [key for key, each in result.items() if each is old]:
            result[key] = new
    return new if result is old else result
