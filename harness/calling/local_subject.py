"""The adapter: runs a case on any code that a plan describes."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate
from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.binding import BindingError, WrongReturn
from harness.calling.building import build, explain_misfit
from harness.calling.call_entries import WEIGHT_FORMS, Argument
from harness.calling.call_spec import Call, CallSpec
from harness.calling.encodings.masks import argument
from harness.calling.parameters import Parameters, is_bias
from harness.calling.paths import lookup
from harness.spec.case import AFTER, BEFORE, GRAD, UPSTREAM, CallStyle, Case, Observation
from harness.spec.precision import Array
from harness.spec.signature import SOURCE, WEIGHTS

Tensors = dict[Argument, Any]


class Adapter(Protocol):
    def run(self, case: Case, mode: CallStyle) -> Observation: ...


class LocalSubject:
    """`namespace` is the imported module that holds the target."""

    variables: tuple[str, ...] = ()  # names that a subclass adds to the scope of `call`

    def __init__(self, plan: CallSpec, backend: Backend, namespace: Any) -> None:
        self.plan = plan
        self.backend = backend
        self.namespace = namespace
        self.module: Any = None
        self._built_from: dict[str, Any] = {}
        self._recording = False  # whether the last tensors record gradients
        self._last: tuple[dict[Argument, Array | None], Tensors] = ({}, {})

    def run(self, case: Case, mode: CallStyle) -> Observation:
        # A module is good only for the sizes and options that its constructor was given.
        built_from = {name: value for name, value in self.scope(case).items() if name in self.plan.built_from}
        if not mode.reuse or built_from != self._built_from:
            self.module, self._built_from = self.new_module(case), built_from
            self.parameters = Parameters(self.plan, self.backend, self.module)
        self.parameters.load(case, mode.parameter_scale)
        tensors = self.tensors(case, mode)
        with ExitStack() as stack:
            if mode.inference:
                stack.enter_context(self.backend.inference())
            outputs = self.forward(case, mode, tensors)
        # A handwritten backward may rely on what the latest forward call left behind.
        upstream = self._upstream(case, mode)
        gradients = self._by_hand(case, tensors, upstream) if self.backend.name == "numpy" else {}
        if mode.interrupted:
            other = case.with_arrays(
                {n: -a for n, a in case.arrays.items() if n in self.plan.signature.inputs}
            )
            self.forward(other, mode, self.tensors(other, CallStyle()))
        arrays = {name: self._ours(name, name, value, case) for name, value in outputs.items()}
        if case.wants_gradients and self.backend.name != "numpy":
            gradients = self._by_autograd(case, tensors, outputs, upstream)
        arrays |= {GRAD + name: gradient for name, gradient in gradients.items()}
        return self._watched(case, tensors, upstream, arrays) if mode.watch else Observation(arrays)

    def new_module(self, case: Case) -> Any:
        name = self.plan.binding.target.rpartition(":")[2]
        if (target := lookup(self.namespace, name)) is None:
            defined = [name for name, value in vars(self.namespace).items() if callable(value)]
            raise BindingError("target", f"there is no `{name}`. {nearest(name, defined)}")
        self.module = build(self.plan.binding, target, self.scope(case))
        if self.backend.prepare(self.module, case.dtype) or self.plan.binding.lazy:
            self.forward(case, CallStyle(), self.tensors(case, CallStyle()))
        if callable(getattr(self.module, "eval", None)):
            self.module.eval()
        return self.module

    def scope(self, case: Case) -> dict[str, Any]:
        return {**case.sizes, **{name: case.option(name) for name in case.options}}

    def tensors(self, case: Case, mode: CallStyle) -> Tensors:
        """The arguments that are arrays. With `reuse`, the last ones are kept and written into."""
        values = {slot: argument(self.plan, slot, case) for slot in self.plan.arrays}
        tensors = {}
        for slot, value in values.items():
            old = self._last[0].get(slot) if mode.reuse and slot.cast != "list" else None
            if self._differentiable(slot) and case.wants_gradients != self._recording:
                old = None
            if old is None or value is None or (old.shape, old.dtype) != (value.shape, value.dtype):
                tensors[slot] = self._tensor(slot, value, case, mode)
                continue
            tensors[slot] = self._last[1][slot]
            if not np.array_equal(old, value):
                self.backend.write(tensors[slot], value)
        self._last, self._recording = (values, tensors), case.wants_gradients
        return tensors

    def forward(self, case: Case, mode: CallStyle, tensors: Tensors) -> dict[str, Any]:
        """The outputs, in the code's own layout and array type."""
        scope = self.scope(case) | dict.fromkeys(self.plan.carried)
        outputs: dict[str, Any] = {}
        for call in self.plan.before:
            outputs |= self.invoke(call, tensors, scope)
        return outputs | self.main_call(case, tensors, scope)

    def main_call(self, case: Case, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        found: dict[Argument, Any] = {}
        with ExitStack() as hooks:
            for path, slot in self.plan.inputs_of:
                layer = lookup(self.module, path.name)
                if not hasattr(layer, "register_forward_pre_hook"):
                    raise BindingError(path.key, f"the module has no torch layer `{path.name}`.")
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, fed, s=slot: found.update({s: fed[0]}))
                )
            outputs = self.invoke(self.plan.main, tensors, scope)
        found |= {slot: lookup(self.module, path.name) for path, slot in self.plan.attributes}
        for path, slot in self.plan.attributes + self.plan.inputs_of:
            if found.get(slot) is None:
                raise BindingError(path.key, f"the call left nothing at `{path.name}`. Check the name.")
            outputs |= self._output(slot, path.view(found[slot], case.sizes))
        return outputs

    def invoke(self, call: Call, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        """Make one call. What it returns under a bare name goes into `scope`, for later calls."""
        function = self.method(call.method, "method" if call is self.plan.main else call.key)
        positional, keywords = self.arguments(call, tensors, scope)
        try:
            returned = function(*positional, **keywords)
        except TypeError:
            explain_misfit(call.key, function, positional, keywords)
            raise
        several = isinstance(returned, tuple | list) and not (
            len(call.results) == 1 and not call.results[0].layout
        )
        if len(call.results) > (len(returned) if several else 1):
            names = ", ".join(slot.name for slot in call.results)
            raise WrongReturn(f"the result is {described(returned)}, and should be ({names})")
        outputs: dict[str, Any] = {}
        for slot, value in zip(call.results, returned if several else [returned], strict=False):
            if slot.layout:
                outputs |= self._output(slot, value)
            else:
                scope[slot.name] = value
        return outputs

    def arguments(
        self, call: Call, tensors: Tensors, scope: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        def value_of(slot: Argument) -> Any:
            try:
                return tensors[slot] if slot.layout else evaluate(slot.name, scope)
            except UsageError as error:
                raise BindingError(call.key, str(error)) from None

        values = [(slot.keyword, value_of(slot)) for slot in call.arguments]
        return [value for keyword, value in values if not keyword], {k: value for k, value in values if k}

    def method(self, name: str, key: str) -> Any:
        if not name:
            return self.module if callable(self.module) else self.method("forward", key)
        if not callable(found := lookup(self.module, name) or lookup(self.namespace, name)):
            public = [name for name in vars(type(self.module)) if not name.startswith("_")]
            raise BindingError(key, f"there is no method `{name}`. {nearest(name, public)}")
        return found

    def call_backward(self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]) -> Any:
        positional, keywords = self.arguments(self.plan.main, tensors, self.scope(case))
        backward = self.method(str(self.plan.binding.backward), "backward")
        return backward(*positional, **keywords, **{f"d_{name}": seed for name, seed in upstream.items()})

    def _tensor(self, slot: Argument, value: Array | None, case: Case, mode: CallStyle) -> Any:
        if value is None:
            return None
        if self._differentiable(slot):
            return self.backend.tensor(value, case.dtype, case.wants_gradients, mode.strided)
        if mode.lists or slot.cast == "list":
            return value.tolist()
        return self.backend.constant(value, case.dtype, mode.strided)

    def _differentiable(self, slot: Argument) -> bool:
        return slot.name in self.plan.signature.inputs or slot.name in self.plan.signature.parameters

    def _output(self, slot: Argument, value: Any) -> dict[str, Any]:
        if slot.name not in WEIGHT_FORMS:
            return {slot.name: value}
        assert slot.layout
        if self.backend.array(slot.name, value).ndim == len(slot.layout.theirs):  # else the shape is reported
            value = self.backend.weights_from(slot.name, value, slot.layout.theirs.index((SOURCE,)))
        return {WEIGHTS: value}

    def _ours(self, output: str, name: str, value: Any, case: Case) -> Array:
        layout = self.plan.outputs[output].layout
        assert layout
        return layout.to_ours(name, self.backend.array(name, value), case.sizes)

    def _upstream(self, case: Case, mode: CallStyle) -> dict[str, Any]:
        return {
            name: self.backend.tensor(
                slot.layout.to_theirs(seed, case.sizes), case.dtype, strided=mode.strided
            )
            for name, slot in self.plan.outputs.items()
            if slot.layout and (seed := case.arrays.get(UPSTREAM + name)) is not None
        }

    def _by_autograd(
        self, case: Case, tensors: Tensors, outputs: Mapping[str, Any], upstream: Mapping[str, Any]
    ) -> dict[str, Array]:
        self.backend.backward([outputs[name] for name in upstream], list(upstream.values()))
        held = {
            id(tensor): self.backend.gradient(name, tensor)
            for name, tensor in _distinct(self.parameters.held)
        }
        theirs = {name: held[id(tensor)] for name, tensor in self.parameters.held.items()}
        self.check_unmapped(theirs)
        leaves = {
            s: self.backend.gradient(s.name, t)
            for s, t in tensors.items()
            if t is not None and self._differentiable(s)
        }
        return self._gathered(case, leaves) | self.parameters.gradients(case, theirs)

    def check_unmapped(self, gradients: Mapping[str, Array | None]) -> None:
        """A weight that shapes the outputs, unknown to the oracle, is no fault of the code."""
        for name in self.parameters.unmapped if self.plan.mapped else ():
            if not is_bias(name) and gradients[name] is not None:
                raise BindingError(
                    "parameters",
                    f"the outputs depend on `{name}`, which is not mapped. Map it; or, if it belongs to a "
                    "later layer, take the result before that layer with `inputs_of`; or map nothing.",
                )

    def _by_hand(self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]) -> dict[str, Array]:
        if not case.wants_gradients:
            return {}
        returned = self.call_backward(case, tensors, upstream)
        if not isinstance(returned, Mapping):
            raise WrongReturn(f"backward returned {described(returned)}, and should return a dict")
        found = {
            n: self.backend.array(f"the gradient of {n}", g) for n, g in returned.items() if g is not None
        }
        for name, parameter in self.parameters.held.items():
            if name in found and found[name].shape != parameter.shape:
                shapes = f"{list(found[name].shape)}, and should be {list(parameter.shape)}"
                raise WrongReturn(f"the gradient of {name} has shape {shapes}")
        leaves = {
            slot: found.get(slot.name)
            for slot in self.plan.main.arguments
            if slot.layout and self._differentiable(slot)
        }
        return self._gathered(case, leaves) | self.parameters.gradients(case, found)

    def _gathered(self, case: Case, leaves: Mapping[Argument, Array | None]) -> dict[str, Array]:
        """An array that was passed twice, as keys and as values say, gets the sum of its gradients."""
        gradients: dict[str, Array] = {}
        for slot, gradient in leaves.items():
            if gradient is not None and slot.layout:
                ours = slot.layout.to_ours(f"the gradient of {slot.name}", gradient, case.sizes)
                gradients[slot.name] = gradients[slot.name] + ours if slot.name in gradients else ours
        return gradients

    def _watched(
        self, case: Case, tensors: Tensors, upstream: Mapping[str, Any], arrays: dict[str, Array]
    ) -> Observation:
        """Adds the arguments that no longer hold what was passed, as they were and as they are."""
        pairs = [
            (slot.name, self._tensor(slot, argument(self.plan, slot, case), case, CallStyle()), tensor)
            for slot, tensor in tensors.items()
            if tensor is not None and not isinstance(tensor, list)
        ]
        pairs += [
            (f"d_{name}", seed, upstream[name]) for name, seed in self._upstream(case, CallStyle()).items()
        ]
        changed = []
        for name, *pair in pairs:
            before, after = (t if isinstance(t, np.ndarray) else self.backend.array(name, t) for t in pair)
            if not np.array_equal(before, after):
                changed.append(name)
                arrays |= {BEFORE + name: before, AFTER + name: np.array(after)}
        return Observation(arrays, {"changed": changed})


def _distinct(tensors: Mapping[str, Any]) -> list[tuple[str, Any]]:
    return list({id(tensor): (name, tensor) for name, tensor in tensors.items()}.values())
