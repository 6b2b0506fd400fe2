"""The course contract: one fixed binding, and the calls that the contract has besides `forward`."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.calling.backends.numpy_backend import Backend, described
from harness.calling.binding import Binding, BindingError, WrongReturn
from harness.calling.call_spec import Call
from harness.calling.layout import ArrayLayout
from harness.calling.local_subject import LocalSubject, Tensors
from harness.calling.parameters import Parameters
from harness.spec.case import CallStyle, Case, Observation
from harness.spec.precision import Array

BINDING = Binding(
    target="AdditiveAttention",
    call=["query:B,Dq", "keys:B,S,Dk", "keep_mask:B,S", "proj=proj:B,S,A"],
    returns=["context:B,Dk", "weights:B,S"],
    parameters={"W": "query.weight", "U": "key.weight", "b": "key.bias", "v": "v.weight"},
    backward="backward",
)
_SCORES = ArrayLayout((("B",), ("T",), ("S",)), (("B",), ("S",)), "B, S")
_PROJ = ArrayLayout((("B",), ("S",), ("A",)), (("B",), ("S",), ("A",)), "B, S, A")


class CourseAdapter(LocalSubject):
    """Its actions: forward, forward-with-proj, project_keys, scores, length_mask and construct."""

    def run(self, case: Case, mode: CallStyle) -> Observation:
        try:
            return self._run(case, mode)
        except BindingError as error:  # the binding is the contract, so the code is what is off
            raise WrongReturn(_as_breach(str(error))) from None

    def _run(self, case: Case, mode: CallStyle) -> Observation:
        if mode.action == "length_mask":
            return self._length_mask(case, mode)
        if mode.action == "construct":
            return self._construct(case)
        if mode.action.startswith("forward") and not mode.verbatim:
            return super().run(case, mode)
        self.module = self.new_module(case)
        Parameters(self.plan, self.backend, self.module).load(case, 1.0)
        given = {
            name: self.backend.tensor(case.arrays[name], case.dtype)
            for name in ("query", "keys", "proj")
            if name in case.arrays
        }
        if mode.verbatim:
            mask = self.backend.constant(case.arrays["mask"], case.dtype)
            context, weights = self.method("", "")(given.pop("query"), given.pop("keys"), mask, **given)
            return Observation(
                {
                    "context": self.backend.array("context", context),
                    "weights": self.backend.array("weights", weights),
                }
            )
        if mode.action == "project_keys":
            name, layout, value = "proj", _PROJ, self.method("project_keys", "")(given["keys"])
        else:
            query = self.backend.tensor(case.arrays["query"][:, 0], case.dtype)
            passed = {"proj": given["proj"]} if "proj" in given else {}
            name, layout, value = "scores", _SCORES, self.method("scores", "")(query, given["keys"], **passed)
        what = f"the result of {mode.action}"
        return Observation({name: layout.to_ours(what, self.backend.array(what, value), case.sizes)})

    def new_module(self, case: Case, **rng: Any) -> Any:
        module = self._defined(self.plan.binding.target)(
            case.sizes["Dq"], case.sizes["Dk"], case.sizes["A"], **rng
        )
        self.backend.prepare(module, case.dtype)
        return module

    def method(self, name: str, key: str) -> Any:
        found = getattr(self.module, name or "forward", None)
        if not callable(found) or getattr(found, "__name__", "") == "_forward_unimplemented":
            raise WrongReturn(f"{self.plan.binding.target} has no method `{name or 'forward'}`")
        return self.module if not name and callable(self.module) else found

    def forward(self, case: Case, mode: CallStyle, tensors: Tensors) -> dict[str, Any]:
        if mode.inference and hasattr(self.module, "eval"):
            self.module.eval()
        if mode.action == "forward-with-proj":
            _, keys, _, proj = self.plan.main.arguments
            tensors = {**tensors, proj: self.method("project_keys", "")(tensors[keys])}
        if (scores := case.arrays.get("given:scores")) is not None:  # diagnosis puts these into a reference
            vars(self.module)["scores"] = lambda *_: self.backend.tensor(scores[:, 0], case.dtype)
        return super().forward(case, mode, tensors)

    def arguments(
        self, call: Call, tensors: Tensors, scope: Mapping[str, Any]
    ) -> tuple[list[Any], dict[str, Any]]:
        positional, keywords = super().arguments(call, tensors, scope)
        return positional, {name: value for name, value in keywords.items() if value is not None}

    def call_backward(self, case: Case, tensors: Tensors, upstream: Mapping[str, Any]) -> Any:
        positional, _ = self.arguments(self.plan.main, tensors, {})
        return self.method("backward", "")(*positional, upstream["context"], upstream["weights"])

    def check_unmapped(self, gradients: Mapping[str, Array | None]) -> None:
        """A parameter too many is reported by the check of their names."""

    def _defined(self, name: str) -> Any:
        if not callable(found := getattr(self.namespace, name, None)):
            raise WrongReturn(f"the module does not define `{name}`")
        return found

    def _length_mask(self, case: Case, mode: CallStyle) -> Observation:
        lengths = case.arrays["lengths"]
        passed = lengths.tolist() if mode.lists else self.backend.constant(lengths, case.dtype)
        mask = self._defined("length_mask")(passed, case.sizes["S"])
        library = self.backend if self.backend.name == "torch" else Backend()
        result = library.array("the result of length_mask", mask)
        after = np.array(passed) if mode.lists else library.array("lengths", passed)
        return Observation({"mask": result, "after:lengths": after})

    def _construct(self, case: Case) -> Observation:
        seeded = {} if case.variant == "default" else {"rng": self.backend.generator(case.seed)}
        self.module = self.new_module(case, **({} if self.backend.name == "torch" else seeded))
        if self.backend.name == "numpy":
            self.method("state_dict", "")
        elif not hasattr(self.module, "named_parameters"):
            raise WrongReturn(f"{self.plan.binding.target} is not a {self.backend.name} Module")
        held = self.backend.parameters(self.module)
        arrays = {str(name): self.backend.array(str(name), tensor) for name, tensor in held.items()}
        query_from = getattr(self.module, "query_from", None)
        facts = {
            "query_from": repr(query_from[:40]) if isinstance(query_from, str) else described(query_from),
        }
        return Observation(arrays, facts)


def _as_breach(binding_message: str) -> str:
    key, _, message = binding_message.partition(": ")
    if key.startswith("`parameters."):
        name = BINDING.parameters[key.strip("`").removeprefix("parameters.")]
        return f"the parameter {name} is missing or has the wrong shape"
    return f"forward should take (query, keys, mask, proj=None): {message}"
