"""Each attention layer's gradients follow its outputs, and the model's gradient reaches each layer."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from harness.scanning.errors import described
from harness.scanning.inputs.batch import Batch
from harness.scanning.inputs.example import ExampleCall, main_tensor
from harness.scanning.inputs.masks import MASK_NAME
from harness.scanning.law import NotApplicableError, ScanFinding
from harness.scanning.laws.verdicts import named
from harness.scanning.scanned import ScannedModel
from harness.scanning.state import HALF, reseed, restoring
from harness.scanning.tracing.tracer import relative_gaps
from harness.scanning.tracing.watching import OUTPUT, Site

_STEP = 2e-3  # of each tensor's size
_SMOOTH = 0.005  # two steps must agree this well before a finite difference is believed
_WRONG = 0.05
_PROBES = 4
_HIDDEN = -1e4
_NONE = "gives an output that has no gradient"


def gradients(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    if any(each.dtype in HALF for each in model.model.parameters()):
        raise NotApplicableError("half precision is too coarse for finite differences")
    calls, refused = _layer_calls(model, batch), set()
    problems: dict[str, str] = {}
    for path, call in calls.items():
        if any(map(_hides_a_whole_row, call.tensors.values())):
            model.not_tested.append(f"the gradients of {named(model, [path])}, in which a query has no key")
            continue
        try:
            with restoring(call.model):
                problem = _LayerGradients(call).problem()
        except Exception as error:
            problem = f"raises {described(error)} when it is differentiated"
            refused.add(path)
        model.tracer.comparisons += 1
        problems |= {path: problem} if problem else {}
    if calls and len(problems) == len(calls) and all(p in refused or problems[p] == _NONE for p in problems):
        raise NotApplicableError(f"the model seems made for inference: each layer {problems[path]}")
    with suppress(Exception):  # a model may be made for inference though its layers are not
        problems |= {} if problems else _cut_off(model, batch)
    for problem in dict.fromkeys(problems.values()):
        paths = [path for path in problems if problems[path] == problem]
        is_wrong = problem.startswith("has") or any(model.is_odd(path, problems) for path in paths)
        message = f"{'Each of' if len(paths) > 1 else 'The layer'} {named(model, paths)} {problem}."
        yield ScanFinding("failed" if is_wrong else "hazard", tuple(paths), message)


def _hides_a_whole_row(mask: Tensor) -> bool:
    """Adding it rounds that row's scores away, though autograd still follows them."""
    return (
        mask.is_floating_point() and mask.ndim > 2 and bool(mask.numel() and mask.amax(-1).min() <= _HIDDEN)
    )


def _layer_calls(model: ScannedModel, batch: Batch) -> dict[str, ExampleCall]:
    calls: dict[str, ExampleCall] = {}

    def keep(path: str, layer: nn.Module, args: Any, kwargs: Any) -> None:
        calls.setdefault(path, ExampleCall(layer, args, dict(kwargs)).copied())

    with ExitStack() as hooks:
        for path in (each for each in model.tracer.layers if each not in model.random):
            register = model.model.get_submodule(path).register_forward_pre_hook
            hooks.enter_context(register(partial(keep, path), prepend=True, with_kwargs=True))
        model.interface.call(batch).run()
    return calls


@dataclass
class _LayerGradients:
    """Compares one layer's gradients with finite differences, on the arguments that it got in the model."""

    call: ExampleCall

    def __post_init__(self) -> None:
        given = {self.call.name(place): each for place, each in reversed(self.call.tensors.items())}
        shape = getattr(main_tensor(self._run()), "shape", ())
        # Activations are as wide as the output. Tables and masks need no gradient.
        inputs = {
            id(each): (f"its input `{name}`", each)
            for name, each in given.items()
            if each.is_floating_point() and each.shape[-1:] == shape[-1:] and each.ndim == len(shape)
            and not MASK_NAME.search(name) and each.isfinite().all()
        }  # fmt: skip
        own = {f"`{name}`": each for name, each in self.call.model.named_parameters() if each.requires_grad}
        self.tensors: dict[str, Tensor] = dict(inputs.values()) | own

    def problem(self) -> str:
        reseed(0)
        steps = {
            name: torch.randn_like(t) * t.detach().square().mean().sqrt() for name, t in self.tensors.items()
        }
        with torch.enable_grad():
            leaves = [each.requires_grad_() for each in self.tensors.values()]
            output = main_tensor(self._run())
            if output is None or not leaves:
                return ""
            if not output.requires_grad:
                return _NONE
            probes = torch.randn(_PROBES, *output.shape).to(output)
            slopes = dict.fromkeys(steps, torch.zeros(0))
            for probe in probes:
                found = torch.autograd.grad(output, leaves, probe, retain_graph=True, materialize_grads=True)
                for (name, step), gradient in zip(steps.items(), found, strict=True):
                    slopes[name] = torch.cat([slopes[name], (gradient * step).sum()[None].cpu()])

        def is_wrong(names: list[str], floor: float = 0.0) -> float:
            """The size of the true slope if the gradients miss it, and else 0."""
            near, far = (
                self._difference({name: steps[name] for name in names}, h) for h in (_STEP, 2 * _STEP)
            )
            size = float(near.norm())
            if not size > floor or not (near - far).norm() <= _SMOOTH * size:
                return 0.0
            missed = (probes * near).flatten(1).sum(1).cpu() - sum(slopes[name] for name in names)
            return 0.0 if missed.square().mean().sqrt() <= _WRONG * size else size

        if not (size := is_wrong(list(steps))):
            return ""
        names = [name for name in steps if is_wrong([name], _WRONG * size)] or ["its parameters"]
        return f"has a gradient that its outputs contradict, for {', '.join(names)}"

    def _difference(self, steps: dict[str, Tensor], size: float) -> Tensor:
        own, outputs = {name: self.tensors[name].data for name in steps}, []
        try:
            for sign in (size, -size):
                for name, step in steps.items():
                    self.tensors[name].data = own[name] + sign * step
                outputs.append(main_tensor(self._run()))
        finally:
            for name, data in own.items():
                self.tensors[name].data = data
        above, below = outputs
        assert above is not None and below is not None
        return (above - below) / (2 * size)

    def _run(self) -> Any:
        reseed(0)
        return self.call.run()


def _cut_off(model: ScannedModel, batch: Batch) -> dict[str, str]:
    """The layers that change the model's output, and get no gradient from it."""
    outputs: dict[Site, Tensor] = {}

    def keep(site: Site, tensor: Tensor, _: Batch) -> None:
        outputs[site] = tensor

    with restoring(model.model), torch.enable_grad():
        model.tracer.run(batch, model.tracer.layers, keep, inputs=False)
        result = outputs.pop(OUTPUT)
        outputs = {site: each for site, each in outputs.items() if each.requires_grad}
        found = torch.autograd.grad(result, [*outputs.values()], torch.randn_like(result), allow_unused=True)
    unreached = [site for site, gradient in zip(outputs, found, strict=True) if gradient is None]
    problem = "changes the model's output, but gets no gradient from it"
    return {site.module: problem for site in unreached if _matters(model, batch, site, result.detach())}


def _matters(model: ScannedModel, batch: Batch, site: Site, result: Tensor) -> bool:
    gaps = []

    def negate(at: Site, tensor: Tensor, _: Batch) -> Tensor | None:
        if at == OUTPUT:
            gaps.append(float(relative_gaps(result, tensor).max()))
        return -tensor if at == site else None

    model.tracer.run(batch, [site.module], negate, inputs=False)
    return gaps[0] > model.tracer.tolerance
