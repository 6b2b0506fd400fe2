"""Runs a case on code that is imported in this process."""

from collections.abc import Mapping
from contextlib import ExitStack, nullcontext
from typing import Any

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate
from harness.calling import gradients
from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.building import build, explain_misfit
from harness.calling.call_entries import WEIGHT_FORMS, ArrayEntry, Entry, ValueEntry
from harness.calling.call_spec import Call, CallSpec
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.parameters import Parameters
from harness.calling.paths import lookup
from harness.calling.subject import ONE_CALL, CodeError, Forward, Observation, Request, results_of
from harness.calling.tensors import TensorMaker, Tensors
from harness.spec import SOURCE, WEIGHTS, Array, Case

Arguments = tuple[list[Any], dict[str, Any]]  # by position, and by keyword


class LocalSubject:
    """Makes the calls that a CallSpec describes. `namespace` is the imported module that holds the target."""

    def __init__(self, spec: CallSpec, backend: Backend, namespace: Any) -> None:
        self.spec, self.backend, self.namespace = spec, backend, namespace
        self.tensors = TensorMaker(spec, backend)
        self.module: Any = None
        self._built_from: dict[str, Any] = {}

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        try:
            return self.answer(case, request)
        except Exception as error:
            return Observation(error=CodeError.of(error))

    def answer(self, case: Case, request: Request) -> Observation:
        assert isinstance(request, Forward), "only a contract has other requests"
        spec, backend = self.spec, self.backend
        # A module is good only for the sizes and options that its constructor was given.
        built_from = {name: value for name, value in self.scope(case).items() if name in spec.built_from}
        if not request.reuse or built_from != self._built_from:
            self.module, self._built_from = self.new_module(case), built_from
            self.parameters = Parameters(spec, backend, self.module)
        self.parameters.load(case, request.parameter_scale)
        tensors = self.tensors.arguments(case, request)
        with backend.inference() if request.inference else nullcontext():
            outputs = self.forward(case, request, tensors)

        upstream, autograd = self.tensors.upstream(case, request), FRAMEWORKS[backend.name].autograd
        found: dict[str, Array] = {}
        if case.upstream and not autograd:  # at once: it may rely on what the latest forward call left behind
            returned = self.call_backward(case, tensors, upstream)
            found = gradients.from_returned(spec, backend, self.parameters, case, returned)
        if request.interrupted:
            other = case.with_arrays({n: -a for n, a in case.arrays.items() if n in spec.signature.inputs})
            self.forward(other, request, self.tensors.arguments(other))
        results = {n: self.ours(spec.outputs[n], f"`{n}`", value, case) for n, value in outputs.items()}
        if case.upstream and autograd:
            backend.backward([outputs[name] for name in upstream], list(upstream.values()))
            found = gradients.from_autograd(spec, backend, self.parameters, case, tensors)
        changed = self.tensors.changed(case, tensors, upstream) if request.watch else {}
        return Observation(results_of(results, found), changed)

    def new_module(self, case: Case) -> Any:
        name = self.spec.binding.target.rpartition(":")[2]
        if (target := lookup(self.namespace, name)) is None:
            defined = [name for name, value in vars(self.namespace).items() if callable(value)]
            raise BindingError("target", f"there is no `{name}`. {nearest(name, defined)}")
        self.module = build(self.spec.binding, target, self.scope(case))
        if self.backend.prepare(self.module, case.dtype) or self.spec.binding.lazy:
            self.forward(case, ONE_CALL, self.tensors.arguments(case))
        if callable(getattr(self.module, "eval", None)):
            self.module.eval()
        return self.module

    def scope(self, case: Case) -> dict[str, Any]:
        """What the binding's expressions may name. An option that the case lacks has its first value."""
        options = {name: case.option(name, values[0]) for name, values in self.spec.options.items()}
        if "dtype" in self.spec.signature.variables:
            options["dtype"] = case.option("dtype", case.dtype)
        return {**case.sizes, **options}

    def forward(self, case: Case, style: Forward, tensors: Tensors) -> dict[str, Any]:
        """The outputs, in the code's own layout and array type."""
        scope = self.scope(case) | dict.fromkeys(self.spec.carried)
        outputs: dict[str, Any] = {}
        for call in self.spec.before:
            outputs |= self.invoke(call, tensors, scope)
        return outputs | self.main_call(case, tensors, scope)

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
                raise BindingError(path.key, f"the call left nothing at `{path.name}`. Check the name.")
            outputs |= self._received(entry, path.view(found[entry], case.sizes), scope)
        return outputs

    def invoke(self, call: Call, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        """Makes one call."""
        function = self.method(call.method, "method" if call is self.spec.main else call.key)
        positional, keywords = self.arguments(call, tensors, scope)
        try:
            returned = function(*positional, **keywords)
        except TypeError:
            explain_misfit(call.key, function, positional, keywords)
            raise
        is_one_value = len(call.results) == 1 and isinstance(call.results[0], ValueEntry)
        several = isinstance(returned, tuple | list) and not is_one_value
        if len(call.results) > (len(returned) if several else 1):
            names = ", ".join(e.name if isinstance(e, ArrayEntry) else e.value for e in call.results)
            raise WrongReturn(f"the result is {described(returned)}, and should be ({names})")
        outputs: dict[str, Any] = {}
        for entry, value in zip(call.results, returned if several else [returned], strict=False):
            outputs |= self._received(entry, value, scope)
        return outputs

    def arguments(self, call: Call, tensors: Tensors, scope: Mapping[str, Any]) -> Arguments:
        try:
            values = [
                (e.keyword, tensors[e] if isinstance(e, ArrayEntry) else evaluate(e.value, scope))
                for e in call.arguments
            ]
        except UsageError as error:
            raise BindingError(call.key, str(error)) from None
        return [value for keyword, value in values if not keyword], {k: value for k, value in values if k}

    def method(self, name: str, key: str) -> Any:
        if not name:
            return self.module if callable(self.module) else self.method("forward", key)
        if not callable(found := lookup(self.module, name) or lookup(self.namespace, name)):
            public = [name for name in vars(type(self.module)) if not name.startswith("_")]
            raise BindingError(key, f"there is no method `{name}`. {nearest(name, public)}")
        return found

    def call_backward(self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]) -> Any:
        scope = self.scope(case) | dict.fromkeys(self.spec.carried)
        positional, keywords = self.arguments(self.spec.main, tensors, scope)
        backward = self.method(str(self.spec.binding.backward), "backward")
        return backward(*positional, **keywords, **{f"d_{name}": fed for name, fed in upstream.items()})

    def ours(self, entry: ArrayEntry, label: str, value: Any, case: Case) -> Array:
        """A result, in the family's layout."""
        return entry.layout.to_ours(label, self.backend.array(label, value), case.sizes)

    def _received(self, entry: Entry, value: Any, scope: dict[str, Any]) -> dict[str, Any]:
        """An output under its name. What has a bare name goes into `scope`, for later calls."""
        if isinstance(entry, ValueEntry):
            scope[entry.value] = value
            return {}
        if entry.name not in WEIGHT_FORMS:
            return {entry.name: value}
        axes = len(entry.layout.shape(scope))
        if self.backend.array(f"`{entry.name}`", value).ndim == axes:  # else its shape is reported
            value = self.backend.weights_from(entry.name, value, entry.layout.position(SOURCE, scope))
        return {WEIGHTS: value}
