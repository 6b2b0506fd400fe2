"""Runs code that follows an assignment's contract, which has more entry points than a binding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.calling import subject
from harness.calling.backends.numpy_backend import described
from harness.calling.binding import Contract
from harness.calling.call_entries import MASK_FORMS, ArrayEntry
from harness.calling.call_spec import Call
from harness.calling.caller import Arguments
from harness.calling.encodings.masks import argument
from harness.calling.errors import BindingError, WrongReturn
from harness.calling.local_subject import LocalSubject
from harness.calling.parameters import Parameters
from harness.calling.subject import Forward, Observation, Request
from harness.calling.tensors import Tensors
from harness.spec import MASK, Array, Case, Key


class ContractSubject(LocalSubject):
    """The binding is the contract here, so where the two do not fit, the code is at fault."""

    @property
    def contract(self) -> Contract:
        assert self.spec.contract
        return self.spec.contract

    def answer(self, case: Case, request: Request) -> Observation:
        try:
            match request:
                case subject.Construct(seeded):
                    return self._construct(case, seeded)
                case subject.Function(name, lists):
                    return self._function(case, name, lists)
                case subject.Method(name):
                    return self._method(case, self.spec.methods[name])
                case subject.Verbatim():
                    return self._verbatim(case)
            return super().answer(case, request)
        except BindingError as error:
            for path in (path for path in self.spec.parameters.values() if path.key == error.key):
                raise WrongReturn(f"the parameter {path.name} is missing or has the wrong shape") from None
            raise WrongReturn(f"{self.contract.signature}: {error.message}") from None

    def new_module(self, case: Case, **rng: Any) -> Any:
        sizes = (case.sizes[axis] for axis in self.contract.init)
        module = self._defined(self.spec.binding.target)(*sizes, **rng)
        self.backend.prepare(module, case.dtype)
        return module

    def method(self, name: str, key: str = "") -> Any:
        found = getattr(self.module, name or "forward", None)
        if not callable(found) or getattr(found, "__name__", "") == "_forward_unimplemented":
            raise WrongReturn(f"{self.spec.binding.target} has no method `{name or 'forward'}`")
        return self.module if not name and callable(self.module) else found

    def forward(self, case: Case, style: Forward, tensors: Tensors) -> dict[str, Any]:
        if style.inference and hasattr(self.module, "eval"):
            self.module.eval()
        if isinstance(style, subject.ForwardAfter):
            call, by_name = self.spec.methods[style.method], {entry.name: entry for entry in tensors}
            passed = {e: tensors[by_name[e.name]] for e in call.arguments if isinstance(e, ArrayEntry)}
            tensors = tensors | {by_name[_result(call).name]: self._call(call, passed)}
        elif isinstance(style, subject.ForwardBypassing):
            entry = _result(self.spec.methods[style.method])
            result = entry.layout.to_theirs(case.arrays[entry.name], case.sizes)
            vars(self.module)[style.method] = lambda *_: self.backend.tensor(result, case.dtype)
        return super().forward(case, style, tensors)

    def arguments(self, call: Call, tensors: Tensors, scope: Mapping[str, Any]) -> Arguments:
        positional, keywords = super().arguments(call, tensors, scope)
        return positional, {name: value for name, value in keywords.items() if value is not None}

    def call_backward(self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]) -> Any:
        positional, _ = self.arguments(self.spec.main, tensors, self.scope(case))
        return self.method(str(self.spec.binding.backward))(*positional, *upstream.values())

    def _defined(self, name: str) -> Any:
        if not callable(found := getattr(self.namespace, name, None)):
            raise WrongReturn(f"the module does not define `{name}`")
        return found

    def _load(self, case: Case) -> None:
        self.module = self.new_module(case)
        Parameters(self.spec, self.backend, self.module).load(case)

    def _call(self, call: Call, tensors: Tensors) -> Any:
        positional, keywords = self.arguments(call, tensors, {})
        return self.method(call.method)(*positional, **keywords)

    def _method(self, case: Case, call: Call) -> Observation:
        self._load(case)
        entries = [entry for entry in call.arguments if isinstance(entry, ArrayEntry)]
        tensors = {e: self.tensors.one(e, argument(self.spec, e, case), case) for e in entries}
        value, result = self._call(call, tensors), _result(call)
        return Observation({result.name: self.ours(result, f"the result of {call.method}", value, case)})

    def _verbatim(self, case: Case) -> Observation:
        self._load(case)
        arrays = {e: case.arrays.get(MASK if e.name in MASK_FORMS else e.name) for e in self.spec.arrays}
        returned = self._call(self.spec.main, {e: self.tensors.one(e, a, case) for e, a in arrays.items()})
        pairs = zip(self.spec.outputs, returned, strict=False)
        return Observation({name: self.backend.array(f"`{name}`", value) for name, value in pairs})

    def _function(self, case: Case, name: str, lists: bool) -> Observation:
        step = next(step for step in self.contract.functions if step.method == name)
        backend, read = self.backend, self.backend.constant_array
        passed = {n: a.tolist() if lists else backend.constant(a, case.dtype) for n, a in case.arrays.items()}
        arguments = map({**case.sizes, **passed}.get, step.call)
        result = read(f"the result of {name}", self._defined(name)(*arguments))
        after = {n: np.array(value) if lists else read(n, value) for n, value in passed.items()}
        changed = {n: (case.arrays[n], a) for n, a in after.items() if not np.array_equal(case.arrays[n], a)}
        return Observation({step.returns[0]: result}, changed)

    def _construct(self, case: Case, seeded: bool) -> Observation:
        rng = self.backend.generator(case.seed) if seeded else None
        self.module = self.new_module(case, **({} if rng is None else {"rng": rng}))
        if not hasattr(self.module, lists := self.backend.lists_parameters):
            target = self.spec.binding.target
            raise WrongReturn(f"{target} is not a {self.backend.name} module: it has no method `{lists}`")
        held = self.backend.parameters(self.module)
        results: dict[Key, Array] = {str(n): self.backend.array(str(n), tensor) for n, tensor in held.items()}
        values = {name: getattr(self.module, name, None) for name in self.contract.attributes}
        shown = {name: repr(v[:40]) if isinstance(v, str) else described(v) for name, v in values.items()}
        return Observation(results, attributes=shown)


def _result(method: Call) -> ArrayEntry:
    assert isinstance(method.results[0], ArrayEntry)
    return method.results[0]
