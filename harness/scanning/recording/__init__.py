"""Records every computation of attention in one call of a torch model, by what it computes."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from harness.scanning.recording.computation import Computation
from harness.scanning.recording.finding import find_attention, idle_layers
from harness.scanning.recording.tape import ModuleCall, Tape

__all__ = ["Computation", "Recording", "record"]


@dataclass(frozen=True)
class Recording:
    """What a model returned, and the attention that it computed on the way, in order."""

    output: Any
    computations: list[Computation]
    idle: list[str]  # modules that are built like the attention layers, and computed none

    @property
    def layers(self) -> list[str]:
        """The attention layers' paths in `named_modules`, each once."""
        return [*dict.fromkeys(each.layer for each in self.computations), *self.idle]


def record(model: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Recording:
    """Calls the model once, without gradients. The recording holds that call's activations."""
    tape = Tape(model, (args, kwargs))
    with _following_calls(model, tape), _uncompiled(), torch.no_grad(), tape:
        output = model(*args, **kwargs)
    found = find_attention(tape)
    return Recording(output, found, idle_layers(tape.ops, found))


@contextmanager
def _following_calls(model: torch.nn.Module, tape: Tape) -> Iterator[None]:
    calls: Counter[str] = Counter()

    def enter(name: str, module: torch.nn.Module, _: Any) -> None:
        tape.stack += (ModuleCall(name, module, calls[name]),)
        calls[name] += 1

    def leave(_: torch.nn.Module, __: Any, result: Any) -> None:
        tape.note_result(result)
        tape.stack = tape.stack[:-1]

    with ExitStack() as hooks:
        for name, module in model.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                hooks.enter_context(module.register_forward_pre_hook(partial(enter, name), prepend=True))
                hooks.enter_context(module.register_forward_hook(leave, always_call=True))
        yield


@contextmanager
def _uncompiled() -> Iterator[None]:
    """Compiled code would hide its operations. flex_attention compiles itself."""
    with ExitStack() as stack:
        in_use = {"torch._dynamo", "torch.nn.attention.flex_attention"} & sys.modules.keys()
        if in_use and hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield
