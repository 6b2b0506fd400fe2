"""A binding in its parsed form."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any, Self

from msgspec import structs

from harness.base.expressions import evaluate, names_in
from harness.calling.backends import Framework
from harness.calling.binding import Binding, Contract
from harness.calling.call_entries import (
    MASK_FORMS,
    WEIGHT_FORMS,
    ArrayEntry,
    Entry,
    ValueEntry,
    split_keyword,
)
from harness.calling.paths import ModulePath
from harness.spec import Capabilities, Feature, Scalar
from harness.spec.capabilities import Demands
from harness.spec.ragged import KV_CACHE, OFF, PACKED, STALE
from harness.spec.signature import BATCH, BIAS, MASK, PAIR_MASK, QUERIES, WEIGHTS, Signature

SETTERS = "setters"


@dataclass(frozen=True)
class Call:
    """One call of the code."""

    key: str  # of the binding
    method: str
    arguments: tuple[Entry, ...]
    results: tuple[Entry, ...]


@dataclass(frozen=True)
class BackwardCall:
    """The call of a layer's backward pass, and where its gradients are found."""

    call: Call
    returns: tuple[str, ...]
    attributes: dict[str, ModulePath]


@dataclass(frozen=True, eq=False)
class CallSpec:
    """All that a subject needs in order to call the code. It is sent to the worker as it is."""

    binding: Binding  # for the keys that need no parsing
    signature: Signature
    fixed: dict[str, int | str]  # sizes, with the ties that the entries imply
    before: list[Call]  # the setters first
    main: Call
    attributes: list[tuple[ModulePath, Entry]]
    inputs_of: list[tuple[ModulePath, Entry]]
    parameters: dict[str, ModulePath]
    contract: Contract | None = None
    methods: dict[str, Call] = field(default_factory=dict)  # that are checked by themselves
    options: dict[str, tuple[Scalar, ...]] = field(default_factory=dict)  # the values to try
    after: list[Call] = field(default_factory=list)
    backward: BackwardCall | None = None
    reorder: Call | None = None

    @property
    def calls(self) -> list[Call]:
        """Those of one forward pass, in order."""
        return [*self.before, self.main, *self.after]

    @property
    def can_be_reset(self) -> bool:
        return any(call.key == "before" and not call.results for call in self.before)

    @cached_property
    def arrays(self) -> list[ArrayEntry]:
        return [e for call in self.calls for e in call.arguments if isinstance(e, ArrayEntry)]

    @cached_property
    def results(self) -> list[Entry]:
        returned = [entry for call in self.calls for entry in call.results]
        return returned + [entry for _, entry in self.attributes + self.inputs_of]

    @cached_property
    def outputs(self) -> dict[str, ArrayEntry]:
        arrays = (entry for entry in self.results if isinstance(entry, ArrayEntry))
        return {WEIGHTS if entry.name in WEIGHT_FORMS else entry.name: entry for entry in arrays}

    @cached_property
    def carried(self) -> set[str]:
        return {entry.value for entry in self.results if isinstance(entry, ValueEntry)}

    @cached_property
    def given(self) -> set[str]:
        return {entry.name for entry in self.arrays} | set(self.parameters)

    @property
    def takes_a_mask(self) -> bool:
        return not self.given.isdisjoint(MASK_FORMS)

    @cached_property
    def built_from(self) -> set[str]:
        """The names on which the constructor's arguments depend."""
        return {name for text in _strings(self._init) for name in names_in(text) or ()}

    @property
    def expressions(self) -> list[str]:
        """Of every argument that is no array, the constructor's too."""
        values = [e.value for call in self.calls for e in call.arguments if isinstance(e, ValueEntry)]
        return list(_strings([self._init, values]))

    @property
    def _init(self) -> Any:
        if isinstance(init := self.binding.init, list):
            return [split_keyword(entry)[1] if isinstance(entry, str) else entry for entry in init]
        return init

    @cached_property
    def constant(self) -> set[str]:
        """The outputs that carry no gradient."""
        declared = {WEIGHTS if name in WEIGHT_FORMS else name for name in self.binding.constant}
        return declared | (self.outputs.keys() & self.signature.without_gradient)

    @cached_property
    def counted(self) -> set[str]:
        """The inputs and parameters whose gradients are judged."""
        signature, chosen = self.signature, self.binding.gradients
        if isinstance(chosen, list):
            return self.given.intersection(chosen)
        names = {"all": [*signature.inputs, *signature.parameters], "inputs": [*signature.inputs], "none": []}
        if self.backward:
            reached = {*self.backward.returns, *self.backward.attributes}
        elif self.binding.backward:
            reached = self.given
        else:  # autograd does not follow a setter into the module
            passed = (entry for call in self.calls if call.key != SETTERS for entry in call.arguments)
            reached = {*self.parameters, *(entry.name for entry in passed if isinstance(entry, ArrayEntry))}
        return reached.intersection(names[chosen], self.given)

    @cached_property
    def optional(self) -> dict[Entry, str]:
        """The arguments that may be None, each with a name that tells it from the others."""
        listed = self.binding.optional
        entries = [e for call in self.calls for e in call.arguments if {e.keyword, name_of(e)} & {*listed}]
        entries = [e for e in entries if name_of(e) not in self.carried]  # which start as None anyway
        names = [entry.keyword or name_of(entry) for entry in entries]
        return {
            e: f"{name}[{e.layout.written}]" if names.count(name) > 1 and isinstance(e, ArrayEntry) else name
            for e, name in zip(entries, names, strict=True)
        }

    @cached_property
    def called_with(self) -> set[str]:
        """The names on which the calls' arguments depend, arrays aside."""
        entries = (
            e for call in (*self.before, self.main) for e in call.arguments if isinstance(e, ValueEntry)
        )
        return {name for text in _strings([e.value for e in entries]) for name in names_in(text) or ()}

    @cached_property
    def needed(self) -> set[str]:
        """The optional arrays that this binding must give all the same."""
        return {name for name, condition in self.signature.needed_if.items() if self._may_hold(condition)}

    @cached_property
    def has_oracle(self) -> bool:
        """Whether the oracle knows the code's parameters: they are mapped, or there are none."""
        parameters, optional = self.signature.parameters.keys(), self.signature.optional.keys() - self.needed
        return bool(self.signature.layers & self.given or self.parameters) or parameters <= optional

    def with_parameters(self, parameters: dict[str, ModulePath]) -> Self:
        """The same calls, on a module that keeps its parameters elsewhere."""
        labels = {name: path.name + ".T" * path.transposed for name, path in parameters.items()}
        return replace(self, parameters=parameters, binding=structs.replace(self.binding, parameters=labels))

    def is_differentiable(self, entry: ArrayEntry) -> bool:
        return entry.name not in self.signature.constants and entry.name not in MASK_FORMS

    def masks_in(self, entry: ArrayEntry) -> tuple[str, ...]:
        """Which of the case's masks an argument holds. Padding goes in with pairs if it has no other way."""
        if QUERIES not in entry.factors or PAIR_MASK not in self.signature.constants:
            return (MASK,)
        apart = any(other.name in MASK_FORMS and QUERIES not in other.factors for other in self.arrays)
        return (PAIR_MASK,) if apart or BATCH not in entry.factors else (MASK, PAIR_MASK)

    def held_by(self, entry: Entry) -> tuple[str, ...]:
        """The arrays of a case, or the option, that an argument passes."""
        if not isinstance(entry, ArrayEntry) or entry.name not in MASK_FORMS:
            return (name_of(entry),)
        masks = self.masks_in(entry)
        return (*masks, BIAS) if PAIR_MASK in masks and BIAS not in self.given else masks

    def _may_hold(self, condition: str) -> bool:
        choices = {
            name: self.options.get(name, [name in self.given or name in self.outputs])
            for name in names_in(condition) or ()
        }
        scopes = (dict(zip(choices, values, strict=True)) for values in product(*choices.values()))
        return any(evaluate(condition, scope) for scope in scopes)


def name_of(entry: Entry) -> str:
    return entry.name if isinstance(entry, ArrayEntry) else str(entry.value)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)


def _may_have_a_fixed_seed(spec: CallSpec, framework: Framework) -> bool:
    """The call passes a number that may be one, or a function has no generator to draw from but its own."""
    if spec.called_with & {"seed", "rng"}:
        return False
    numbers = (e for e in spec.main.arguments if isinstance(e, ValueEntry) and str(e.value).isdigit())
    is_alone = spec.binding.init is None and not framework.has_shared_generator
    return is_alone or any(not entry.keyword or "seed" in entry.keyword for entry in numbers)


def capabilities_of(spec: CallSpec, framework: Framework) -> Capabilities:
    """What code in `framework` can be asked, if it is called by `spec`."""
    signature, binding, contract = spec.signature, spec.binding, spec.contract
    masks = {entry: spec.masks_in(entry) for entry in spec.arrays if entry.name in MASK_FORMS}
    pairs = [entry for entry, held in masks.items() if PAIR_MASK in held]
    varying = [entry.factors for entry in spec.arrays if entry in pairs or entry.name == BIAS]
    arrays = spec.given.union(*masks.values()).difference(MASK_FORMS, contract.optional if contract else ())
    if any(entry.name in ("additive_mask", "torch_mask") for entry in pairs):
        arrays.add(BIAS)
    is_ragged = bool(spec.options.keys() & {PACKED, KV_CACHE})
    arrays |= {MASK} if is_ragged else set()
    is_always_cached = OFF not in spec.options.get(KV_CACHE, [OFF])
    has_gradients = bool(spec.counted and spec.outputs.keys() - spec.constant) and not is_always_cached
    autograd = has_gradients and framework.autograd and binding.backward is not False and not spec.backward
    constants = [entry for entry in spec.arrays if entry.name in signature.constants]
    features = {
        Feature.ORACLE: spec.has_oracle and not binding.reference,
        Feature.REFERENCE: binding.reference,
        Feature.MASK: MASK in arrays,
        Feature.HOLES: "lengths" not in spec.given and (spec.takes_a_mask or not is_ragged),
        Feature.PADDING_APART: (MASK,) in masks.values() or is_ragged,
        Feature.ADDITIVE_MASK: "additive_mask" in spec.given,
        Feature.MASK_OR_CAUSAL: "torch_mask" in spec.given,
        Feature.LIST_MASKS: contract and framework.name in contract.list_masks,
        Feature.CONSTANTS_BY_ROW: all(BATCH in entry.factors for entry in constants),
        Feature.WEIGHTS: WEIGHTS in spec.outputs,
        Feature.CONTEXT: "context" in spec.outputs,
        Feature.GRADIENTS: autograd or (has_gradients and binding.backward),
        Feature.AUTOGRAD: autograd,
        Feature.TRAINING: binding.train,
        Feature.OWN_SEED: _may_have_a_fixed_seed(spec, framework),
        Feature.RESET: spec.can_be_reset,
        Feature.CONTRACT: contract,
        Feature.USES_RNG: contract and framework.name not in contract.ignores_rng,
    }
    dtypes = (contract and contract.dtypes.get(framework.name)) or binding.dtypes or framework.dtypes
    return Capabilities(
        signature,
        framework.name,
        features=frozenset(feature for feature, holds in features.items() if holds),
        arrays=frozenset(arrays),
        outputs=tuple(name for name in signature.outputs if name in spec.outputs),
        fixed=spec.fixed,
        options=spec.options,
        dtypes=(),
        pair_axes=frozenset(set.intersection(*varying) if varying else ()),
        labels=binding.parameters,
        same_in_each_row=frozenset(entry.name for entry in constants if BATCH not in entry.factors),
        demands=_demands_of(spec),
        passed_options=frozenset((spec.called_with | spec.built_from) & spec.options.keys()),
        default_options=frozenset(spec.options.keys() - binding.options.keys()),
        open_options=frozenset(
            (spec.called_with | spec.built_from | {STALE}) & spec.options.keys() - {*binding.options}
        ),
    ).in_dtypes(dtypes)


def _demands_of(spec: CallSpec) -> Demands:
    binding, differentiable = spec.binding, {*spec.signature.inputs, *spec.signature.parameters}
    return Demands(
        constant=frozenset(spec.constant),
        uncounted=frozenset(differentiable & spec.given - spec.counted),
        optional={label: spec.held_by(entry) for entry, label in spec.optional.items()},
        methods={label: tuple(map(name_of, call.arguments)) for label, call in spec.methods.items()},
        refusals=tuple(
            (str(each), (each.raises,) if isinstance(each.raises, str) else tuple(each.raises))
            for each in binding.refuses
        ),
        padded_queries=binding.padded_queries == "judged",
    )
