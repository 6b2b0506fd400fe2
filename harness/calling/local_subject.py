"""Runs a case on code that is imported in this process."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from copy import deepcopy
from typing import Any

import numpy as np
from msgspec import structs

from harness.calling import gradients
from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.numpy_backend import Backend
from harness.calling.binding import Refusal
from harness.calling.call_entries import ArrayEntry, Entry, ValueEntry
from harness.calling.call_spec import SETTERS, Call, CallSpec
from harness.calling.caller import Caller, paired
from harness.calling.encodings.rows import to_ours
from harness.calling.errors import BindingError
from harness.calling.parameters import Parameters
from harness.calling.paths import lookup
from harness.calling.refusals import spoilt_call
from harness.calling.sampling import run_sampled
from harness.calling.subject import (
    ONE_CALL,
    CodeError,
    Forward,
    Method,
    Observation,
    Refused,
    Request,
    results_of,
)
from harness.calling.tensors import TensorMaker, Tensors
from harness.calling.training import TrainingMode
from harness.spec import Array, Case
from harness.spec.large_case import LargeCase


class LocalSubject(Caller):
    """Answers each request by the calls that a CallSpec describes."""

    def __init__(self, spec: CallSpec, backend: Backend, namespace: Any) -> None:
        super().__init__(spec, backend, namespace)
        self.tensors = TensorMaker(spec, backend)
        self.mode = TrainingMode(spec, backend)
        self._built_from: dict[str, Any] | None = None
        self._latest: dict[str, Any] = {}  # the scope and the results of the latest forward pass

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        try:
            if isinstance(case, LargeCase):
                return run_sampled(self.spec.signature, case, lambda whole: self.answer(whole, request))
            return self.answer(case, request)
        except Exception as error:
            return Observation(error=CodeError.of(error))

    def answer(self, case: Case, request: Request) -> Observation:
        spec, backend = self.spec, self.backend
        self.mode.begin(case, request if isinstance(request, Forward) else ONE_CALL)
        self.left_out = []
        if isinstance(request, Method):
            return self._by_itself(case, spec.methods[request.name])
        if isinstance(request, Refused):
            return self._refused(case, spec.binding.refuses[request.index])
        assert isinstance(request, Forward), "only a contract has other requests"
        # A module is good only for the sizes and options that its constructor was given.
        built_from = {name: value for name, value in self.settings(case).items() if name in spec.built_from}
        if not request.reuse or built_from != self._built_from:
            self._start(case)
            self._built_from = built_from
        self.parameters.load(case, request.parameter_scale)
        tensors = self.tensors.arguments(case, request)
        autograd = FRAMEWORKS[backend.name].autograd and not spec.backward
        forward = self._recorded_forward if case.upstream and autograd else self.forward
        with backend.inference() if request.inference else nullcontext():
            outputs = forward(case, request, tensors)

        upstream = self.tensors.upstream(case, request)
        found: dict[str, Array] = {}
        if case.upstream and not autograd:  # at once: it may rely on what the latest forward call left behind
            found = self._gradients_by_hand(case, tensors, upstream)
        if request.interrupted:
            other = case.with_arrays({n: -a for n, a in case.arrays.items() if n in spec.signature.inputs})
            self.forward(other, request, self.tensors.arguments(other))
        results = {n: self.ours(spec.outputs[n], f"`{n}`", value, case) for n, value in outputs.items()}
        if case.upstream and autograd:
            backend.backward([outputs[name] for name in upstream], list(upstream.values()))
            found = gradients.from_autograd(spec, backend, self.parameters, case, tensors)
        changed = self.tensors.changed(case, tensors, upstream) if request.watch else {}
        counted = {n: found[n] for n in found if n in spec.counted or n not in spec.signature}
        return Observation(results_of(results, counted), changed)

    def new_module(self, case: Case) -> Any:
        with self._same_draws() if self.spec.binding.reference else nullcontext():
            self.module = self.constructed(self.spec.binding, self.scope(case))
        if self.backend.prepare(self.module, case.dtype) or self.spec.binding.lazy:
            self.forward(case, ONE_CALL, self.tensors.arguments(case))
        return self.module if self.mode.switch(self.module) else self.new_module(case)

    def scope(self, case: Case) -> dict[str, Any]:
        """What the binding's expressions may name."""
        return self.mode.applied_to(self.settings(case))

    def settings(self, case: Case) -> dict[str, Any]:
        """The sizes and options. An option that the case lacks has its first value."""
        options = {name: case.option(name, values[0]) for name, values in self.spec.options.items()}
        # The code may write into a table.
        options |= {name: deepcopy(value) for name, value in options.items() if isinstance(value, dict)}
        if "dtype" in self.spec.signature.variables:
            options["dtype"] = case.option("dtype", case.dtype)
        return {**case.sizes, **options}

    def forward(self, case: Case, style: Forward, tensors: Tensors) -> dict[str, Any]:
        """The outputs, in the code's own layout and array type."""
        scope = self.scope(case) | dict.fromkeys(self.spec.carried)
        outputs: dict[str, Any] = {}
        left_out = style.absent if style.leave_out else ()
        self.left_out = [entry for entry, label in self.spec.optional.items() if label in left_out]
        for call in self.spec.before:
            outputs |= self.invoke(call, tensors, scope)
        outputs |= self.main_call(case, tensors, scope)
        for call in self.spec.after:
            outputs |= self.invoke(call, tensors, scope := scope | outputs)
        self._latest = scope | outputs
        return outputs

    def main_call(self, case: Case, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        found: dict[Entry, Any] = {}
        with ExitStack() as hooks:
            for path, entry in self.spec.inputs_of:
                layer = lookup(self.module, path.name)
                if not hasattr(layer, "register_forward_pre_hook"):
                    raise BindingError(path.key, f"the module has no torch layer `{path.name}`.")
                hooks.enter_context(
                    layer.register_forward_pre_hook(lambda _, fed, e=entry: found.update({e: fed[0]}))
                )
            outputs = self.invoke(self.spec.main, tensors, scope)
        found |= {entry: lookup(self.module, path.name) for path, entry in self.spec.attributes}
        for path, entry in self.spec.attributes + self.spec.inputs_of:
            if found.get(entry) is None:
                raise BindingError(
                    path.key, f"the call left nothing at `{path.name}`.", advice="Check the name."
                )
            outputs |= self.received(entry, path.view(found[entry], case.sizes), scope)
        return outputs

    def call_backward(self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]) -> Any:
        """Of a backward pass that takes the forward call's arguments again."""
        fed = {f"d_{name}": tensor for name, tensor in upstream.items()}
        arguments = (*self.spec.main.arguments, *(ValueEntry(name, name) for name in fed))
        call = Call("backward", str(self.spec.binding.backward), arguments, ())
        return self.returned_by(call, tensors, self.scope(case) | dict.fromkeys(self.spec.carried) | fed)

    def ours(self, entry: ArrayEntry, label: str, value: Any, case: Case) -> Array:
        """A result, in the family's layout."""
        read = self.backend.plain_array if entry.name in self.spec.constant else self.backend.array
        return to_ours(self.spec, entry, label, read(label, value), case)

    @contextmanager
    def _same_draws(self) -> Iterator[None]:
        """The code and its reference get the same buffers, such as random features. Calls draw afresh."""
        later = np.random.randint(2**31)
        np.random.seed(0)
        self.backend.generator(0)
        try:
            yield
        finally:
            np.random.seed(later)
            self.backend.generator(later)

    def _start(self, case: Case) -> None:
        self.module, self._built_from = self.new_module(case), None
        self.parameters = Parameters(self.spec, self.backend, self.module)

    def _recorded_forward(self, case: Case, style: Forward, tensors: Tensors) -> dict[str, Any]:
        """A framework that differentiates functions calls back, with its own module and tensors."""

        def forward(module: Any, arguments: Tensors) -> dict[str, Any]:
            self.module = module
            return self.forward(case, style, arguments)

        own = self.module
        try:
            return self.backend.recorded(forward, own, tensors, self.parameters.held)
        finally:
            self.module = own

    def _gradients_by_hand(
        self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]
    ) -> dict[str, Array]:
        spec, backend = self.spec, self.backend
        if not spec.backward:
            returned = self.call_backward(case, tensors, upstream)
            return gradients.from_dict(spec, backend, self.parameters, case, returned)
        scope = self._latest | {entry.name: tensor for entry, tensor in tensors.items()}
        scope |= {f"d_{name}": tensor for name, tensor in upstream.items()}
        returned = self.returned_by(spec.backward.call, tensors, scope)
        return gradients.from_layer(spec, backend, self.module, case, returned)

    def _by_itself(self, case: Case, call: Call) -> Observation:
        self._start(case)
        self.parameters.load(case)
        entries = [entry for entry in (*self.spec.arrays, *call.arguments) if isinstance(entry, ArrayEntry)]
        tensors = {entry: self.tensors.again(entry, case) for entry in entries}
        scope = self.scope(case) | dict.fromkeys(self.spec.carried)
        for setter in (each for each in self.spec.before if each.key == SETTERS):
            self.invoke(setter, tensors, scope)
        results = paired(call, self.returned_by(call, tensors, scope))
        arrays = [(entry, value) for entry, value in results if isinstance(entry, ArrayEntry)]
        return Observation({e.name: self.ours(e, f"`{e.name}`", value, case) for e, value in arrays})

    def _refused(self, case: Case, refusal: Refusal) -> Observation:
        spec, scope = self.spec, self.scope(case) | dict.fromkeys(self.spec.carried)
        if refusal.init is None:
            self._start(case)
            self.parameters.load(case)
        else:  # it keeps its own parameters, since it may be of another size than the case
            self.module = self.constructed(structs.replace(spec.binding, init=refusal.init), scope)
            self._built_from = None
            self.backend.prepare(self.module, case.dtype)
        if refusal.call:
            call, spoilt = spoilt_call(spec, refusal, self.backend, case, scope)
            tensors = self.tensors.arguments(case) | spoilt
            for each in (*spec.before, call):
                self.invoke(each, tensors, scope)
        return Observation()
