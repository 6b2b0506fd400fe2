"""Makes single calls of code that is imported in this process, as a binding describes them."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import isroutine
from typing import Any

from harness.base.errors import UsageError, nearest
from harness.base.expressions import evaluate
from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.binding import Binding
from harness.calling.building import build
from harness.calling.call_entries import WEIGHT_FORMS, ArrayEntry, Entry, ValueEntry
from harness.calling.call_spec import Call, CallSpec, name_of
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.misfits import expected_call, expected_constructor, why_not
from harness.calling.mod_arguments import ModArguments
from harness.calling.paths import lookup
from harness.calling.tensors import Tensors
from harness.spec import SOURCE, WEIGHTS

Arguments = tuple[list[Any], dict[str, Any]]  # by position, and by keyword
_LAYER_STYLE = (
    "If it takes only the gradient of the result, as a layer's does, the binding must say what it returns: "
    'backward = { returns = ["query", "keys", "values"] }.'
)


class Caller:
    """Finds a function, passes it its arguments and names its results. `namespace` holds the target."""

    def __init__(self, spec: CallSpec, backend: Backend, namespace: Any) -> None:
        self.spec, self.backend, self.namespace = spec, backend, namespace
        self.module: Any = None
        self._mods = ModArguments(spec, backend)
        self.left_out: list[Entry] = []  # optional arguments, for code that has defaults for them

    def constructed(self, binding: Binding, scope: Mapping[str, Any]) -> Any:
        if (target := lookup(self.namespace, binding.name)) is None:
            defined = [name for name, value in vars(self.namespace).items() if callable(value)]
            expected = expected_call(self.spec, self.spec.main, is_function=binding.init is None)
            expected = expected if binding.init is None else f"{expected_constructor(binding)}.{expected}"
            raise BindingError(
                "target", f"there is no `{binding.name}`. {nearest(binding.name, defined)}", expected
            )
        return build(binding, target, self._mods.added_to(scope), self.backend)

    def invoke(self, call: Call, tensors: Tensors, scope: dict[str, Any]) -> dict[str, Any]:
        """Makes one call."""
        outputs: dict[str, Any] = {}
        for entry, value in paired(call, self.returned_by(call, tensors, scope)):
            outputs |= self.received(entry, value, scope)
        return outputs

    def returned_by(self, call: Call, tensors: Tensors, scope: Mapping[str, Any]) -> Any:
        expected = partial(expected_call, self.spec, call, isroutine(self.module))
        try:
            function = self.method(call.method, "method" if call.key == "call" else call.key)
        except BindingError as error:
            raise BindingError(error.key, error.message, expected()) from None
        positional, keywords = self.arguments(call, tensors, scope)
        if self.left_out:
            fewer = self.arguments(_shortened(call, self.left_out), tensors, scope)
            positional, keywords = (positional, keywords) if why_not(function, *fewer) else fewer
        try:
            return function(*positional, **keywords)
        except TypeError:
            if not (reason := why_not(function, positional, keywords)):
                raise
            undeclared = call.key == "backward" and not self.spec.backward
            raise BindingError(call.key, reason, expected(), _LAYER_STYLE * undeclared) from None

    def arguments(self, call: Call, tensors: Tensors, scope: Mapping[str, Any]) -> Arguments:
        scope = self._mods.added_to(scope)

        def passed(entry: Entry) -> Any:
            if isinstance(entry, ArrayEntry):
                return tensors[entry]
            if not entry.attribute:
                return evaluate(entry.value, scope)
            if (part := lookup(self.module, entry.attribute)) is None:
                raise BindingError(call.key, f"the module has no `{entry.attribute}`.")
            return part

        try:
            values = [(entry.keyword, passed(entry)) for entry in call.arguments]
        except UsageError as error:
            raise BindingError(call.key, str(error)) from None
        return [value for keyword, value in values if not keyword], {k: value for k, value in values if k}

    def method(self, name: str, key: str) -> Any:
        if not name and callable(self.module) and not _lacks_forward(self.module):
            return self.module
        name = name or "forward"
        found = lookup(self.module, name) or lookup(self.namespace, name)
        if not callable(found) or (name == "forward" and _lacks_forward(self.module)):
            owner = lookup(self.module, name.rpartition(".")[0]) if "." in name else self.module
            public = [name for name in vars(type(owner)) if not name.startswith("_")]
            raise BindingError(key, f"there is no method `{name}`. {nearest(name, public)}")
        return found

    def received(self, entry: Entry, value: Any, scope: dict[str, Any]) -> dict[str, Any]:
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


def paired(call: Call, returned: Any) -> list[tuple[Entry, Any]]:
    """Each of the call's results, with its value."""
    is_one_value = len(call.results) == 1 and isinstance(call.results[0], ValueEntry)
    values = returned if isinstance(returned, tuple | list) and not is_one_value else [returned]
    if len(call.results) > len(values):
        names = ", ".join(map(name_of, call.results))
        raise WrongReturn(f"the result is {described(returned)}, and should be ({names})")
    return list(zip(call.results, values, strict=False))


def _shortened(call: Call, left_out: list[Entry]) -> Call:
    """A positional argument can be left out only if none comes after it."""
    positional = [entry for entry in call.arguments if not entry.keyword]
    while positional and positional[-1] in left_out:
        positional.pop()
    return replace(
        call, arguments=(*positional, *(e for e in call.arguments if e.keyword and e not in left_out))
    )


def _lacks_forward(module: Any) -> bool:
    """Whether it is a torch module that defines neither `forward` nor `__call__`."""
    inherited = getattr(lookup(module, "forward"), "__name__", "") == "_forward_unimplemented"
    return inherited and lookup(type(module), "__call__.__name__") != "__call__"
