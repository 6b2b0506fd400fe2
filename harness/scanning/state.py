"""Lends a model to the scan, and gives it back exactly as it was."""

import random
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from math import prod
from types import FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from harness.base.errors import UsageError

MOST_COPIED = 1_000_000_000  # parameters. A larger model is run on its own, in their own dtype
_MOST_ON_ONE_THREAD = 20_000_000  # on a busy machine, threads spend longer waiting than such a model takes
HALF = (torch.float16, torch.bfloat16)
_DEEPEST = 3  # of the objects and containers that hang on a module
_WEAK = 0.4  # of 1/sqrt(width). torch's own initialisation gives 0.58


@contextmanager
def seeded(seed: int = 0) -> Iterator[None]:
    """Seeds every global generator, and puts its state back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []  # type: ignore[no-untyped-call]
    with torch.random.fork_rng(devices):
        reseed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def reseed(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.manual_seed_all(seed)


@contextmanager
def restoring(model: nn.Module, parameters: bool = False) -> Iterator[list[Tensor]]:
    """Inside, the model's tensors are copies, which it yields. Its attributes are put back afterwards."""
    found: dict[int, Any] = {}
    for module in model.modules():
        _gather(vars(module), found, _DEEPEST)
    tensors = [
        each for each in found.values() if type(each) is Tensor or (parameters and type(each) is nn.Parameter)
    ]
    contents = [(each, each.copy()) for each in found.values() if isinstance(each, dict | list | set)]
    data = [(each, each.data, each.requires_grad) for each in tensors]
    try:
        for tensor in tensors:
            tensor.data = tensor.data.clone()
        yield tensors
    finally:
        for tensor, own, had_gradient in data:
            if tensor.requires_grad and not had_gradient:  # a cache that was written into
                tensor.detach_()
            tensor.data = own
        for container, held in contents:
            if container or held:
                container.clear()
                container.extend(held) if isinstance(container, list) else container.update(held)


def _gather(value: Any, found: dict[int, Any], depth: int) -> None:
    if id(value) in found or isinstance(
        value, str | int | float | nn.Module | type | ModuleType | FunctionType
    ):
        return
    if isinstance(value, Tensor):
        found[id(value)] = value
    elif depth and isinstance(value, dict | list | set | tuple):
        if type(value).__module__ in ("builtins", "collections"):
            found[id(value)] = value
        for each in value.values() if isinstance(value, dict) else value:
            _gather(each, found, depth - 1)
    elif depth and not callable(value) and isinstance(own := getattr(value, "__dict__", None), dict):
        _gather(own, found, depth)


def require_usable_weights(model: nn.Module) -> None:
    if any(isinstance(each, nn.parameter.UninitializedParameter) for each in model.parameters()):
        raise UsageError("The model has lazy modules with no weights yet. Call it once before the scan.")
    if any(each.is_meta for each in model.parameters()):
        raise UsageError(
            "The model's weights are on the meta device. Load them, or scan its config's folder."
        )
    if any(each.is_inference() for each in model.parameters()):
        raise UsageError("The model's weights were made in torch.inference_mode. Build it outside that.")
    if any(".quantized.dynamic." in type(each).__module__ for each in model.modules()):
        raise UsageError(
            "Dynamic quantisation rounds a whole batch by one scale, so every token depends on every other. "
            "Scan the model before it is quantised."
        )


@contextmanager
def borrowed(model: nn.Module, widen: bool = True) -> Iterator[list[str]]:
    """The model in eval mode, on copies of its weights that show faults well. Yields what was changed."""
    size = sum(each.numel() for each in model.parameters())
    copied = size <= MOST_COPIED
    with ExitStack() as stack:
        if size <= _MOST_ON_ONE_THREAD:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(seeded())
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        if hasattr(torch.compiler, "set_stance") and any(hasattr(m, "_orig_mod") for m in model.modules()):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        # nn.TransformerEncoder's fast path calls no layer, or calls them with nested tensors.
        stack.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
        torch.backends.mha.set_fastpath_enabled(False)
        tensors = stack.enter_context(restoring(model, copied))
        model.eval()
        changes = []
        if copied and widen and (narrow := [each for each in tensors if each.dtype in HALF]):
            for tensor in narrow:
                tensor.data = tensor.data.float()
            changes.append("widened to float32")
        parameters = [each for each in tensors if isinstance(each, nn.Parameter) and each.is_floating_point()]
        if count := _fill_zeros(parameters):
            changes.append(f"{count} {'vectors' if count > 1 else 'vector'} of zeros redrawn")
        if count := _strengthen(parameters):
            changes.append(f"{count} weak {'matrices' if count > 1 else 'matrix'} scaled up to 1/sqrt(width)")
        yield changes


def _fill_zeros(parameters: list[nn.Parameter]) -> int:
    """A gate of 0 hides a layer, and equal scores make a top-k choose by the length."""
    zeros = [each for each in parameters if each.ndim < 2 and each.requires_grad and not each.any()]
    for each in zeros:
        each.data.normal_(0, 0.1)
    return len(zeros)


def _strengthen(parameters: list[nn.Parameter]) -> int:
    """Small weights give flat attention, which hides faults. Frozen ones may be tables of sines."""
    count = 0
    for matrix in [each for each in parameters if each.requires_grad] or parameters:
        if matrix.ndim < 2 or not matrix.numel():
            continue
        wanted = (prod(matrix.shape[1:]) if matrix.ndim > 3 else matrix.shape[-1]) ** -0.5
        size = float(torch.linalg.vector_norm(matrix.data)) / matrix.numel() ** 0.5
        if size < _WEAK * wanted and matrix.shape[-1] > 4:
            matrix.data.mul_(wanted / size) if size else matrix.data.normal_(0, wanted)
            count += 1
    return count
