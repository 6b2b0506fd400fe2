"""Parses a binding, once, and checks it against its family. Nothing here runs the code under test."""

import graphlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from harness.base.errors import nearest
from harness.base.expressions import evaluate, listed_in, names_in, one_of
from harness.base.toml_file import read_toml
from harness.calling import terms
from harness.calling.binding import FORMAT, Binding, Contract, LayerBackward, Step
from harness.calling.call_entries import MASK_FORMS, WEIGHT_FORMS, Entry, EntryParser, ValueEntry
from harness.calling.call_spec import SETTERS, Call, CallSpec
from harness.calling.encodings.beams import BEAM_IDX
from harness.calling.encodings.declaring import check_encodings
from harness.calling.errors import BindingError
from harness.calling.paths import ModulePath
from harness.calling.training import RATE, VARIABLES, training_options
from harness.spec import Scalar, Signature
from harness.spec.mod import BLOCK_MASK, MASK_MOD
from harness.spec.ragged import BEAMS, ENCODING_OPTIONS

_MAX_SIZE = 10_000_000


def read_binding(file: Path, signature: Signature, contract: Path | None = None) -> CallSpec:
    demands = read_toml(contract, Contract, FORMAT) if contract else None
    return parse_binding(read_toml(file, Binding, FORMAT), signature, demands)


def parse_binding(binding: Binding, signature: Signature, contract: Contract | None = None) -> CallSpec:
    """Raises BindingError for a binding that no code could fit."""
    axes = dict.fromkeys([*signature.roles, *signature.products])
    fixed = {a: one_of(a, size) if isinstance(size, list) else size for a, size in binding.sizes.items()}
    _check_sizes(fixed, signature)
    parser = EntryParser(signature, fixed)

    def call(key: str, step: Step, result: Callable[[str, str], Entry] = parser.result) -> Call:
        arguments = tuple(parser.argument(key, entry) for entry in step.call)
        results = tuple(result(key.replace("call", "returns"), entry) for entry in step.returns)
        return Call(key, step.method, arguments, results)

    def places(key: str, table: Mapping[str, str]) -> list[tuple[ModulePath, Entry]]:
        return [(ModulePath.parse(key, path, axes), parser.result(key, e)) for path, e in table.items()]

    for name in (name for name in binding.parameters if name not in signature.parameters):
        raise BindingError("parameters", f"`{name}` is unknown. {nearest(name, signature.parameters)}")
    setters = [call(SETTERS, step) for step in terms.setter_steps(binding.setters, signature)]
    results = [*signature.outputs]
    after = [Step(s.method, [terms.by_name(e, results) for e in s.call], s.returns) for s in binding.after]
    mapped = terms.mapped_parameters(binding)
    spec = CallSpec(
        binding,
        signature,
        parser.fixed,
        before=setters + [call("before", step) for step in binding.before],
        main=call("call", Step(binding.method, binding.call, binding.returns)),
        after=[call("after", step) for step in after],
        reorder=terms.reorder_call(binding.reorder, parser) if binding.reorder else None,
        attributes=places("attributes", binding.attributes),
        inputs_of=places("inputs_of", binding.inputs_of),
        parameters={n: ModulePath.parse(f"parameters.{n}", at, axes) for n, at in mapped.items()},
        contract=contract,
        methods={s.method: call("methods", s, parser.step) for s in contract.methods} if contract else {},
    )
    spec.methods.update(terms.further_methods(binding, parser))
    if isinstance(binding.backward, LayerBackward):
        spec = replace(spec, backward=terms.backward_call(spec, binding.backward, parser))
    spec.options.update(_options(spec, set(axes)))
    spec.options.update(training_options(spec))
    spec.options.update({BEAMS: (False,)} if spec.reorder else {})
    _check_complete(spec)
    terms.check_terms(spec)
    check_encodings(spec, parser)
    for name, fallback in signature.optional.items():
        if fallback and name not in spec.given:
            for pair in zip(*(signature.factors(signature.axes(n)) for n in (name, fallback)), strict=True):
                parser.tie(*pair)
    _check_no_circle(spec.fixed, signature)
    return spec


def _check_sizes(fixed: Mapping[str, int | str], signature: Signature) -> None:
    for axis, value in fixed.items():
        if factors := signature.products.get(axis):
            raise BindingError("sizes", f"`{axis}` is {' * '.join(factors)}. Set those sizes.")
        names = names_in(str(value))
        used = {axis, *(names if names is not None else [str(value)])}
        for name in sorted(used - {*signature.roles, *signature.products}):
            raise BindingError("sizes", f"there is no size `{name}`. {nearest(name, signature.roles)}")
        size = max(listed_in(str(value)), default=0) if names else evaluate(value, {})
        if isinstance(size, int | float) and size > _MAX_SIZE:
            raise BindingError("sizes", f"`{axis}` is too large for any memory. Keep it below {_MAX_SIZE:,}.")


def _check_no_circle(fixed: Mapping[str, int | str], signature: Signature) -> None:
    uses = {axis: set(signature.factors(names_in(str(v)) or ())) - {axis} for axis, v in fixed.items()}
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError as error:
        ties = ", ".join(f"{axis} = {fixed[axis]}" for axis in error.args[1][1:])
        raise BindingError("sizes", f"these depend on each other: {ties}. Leave one free.") from None


def _options(spec: CallSpec, axes: set[str]) -> dict[str, tuple[Scalar, ...]]:
    """An option takes the binding's values, or all of the family's if it is passed, or the default."""
    signature = spec.signature
    for key in sorted(spec.binding.mods.keys() - signature.mods.keys()):
        raise BindingError(key, "this family takes none. Use sdpa, mha or decode.")
    declared = {**dict.fromkeys(spec.binding.mods, True), **spec.binding.options}
    choices = signature.options
    known = {*axes, *choices, *spec.carried, *signature.variables, *VARIABLES}
    in_calls: set[str] = set()
    earlier = {"after": {*spec.outputs}, "backward": {*spec.outputs, *(entry.name for entry in spec.arrays)}}
    earlier["backward"] |= {f"d_{name}" for name in spec.outputs.keys() - spec.constant}
    earlier["reorder"] = {BEAM_IDX}
    further = filter(None, (spec.backward.call if spec.backward else None, spec.reorder))
    for call in (*spec.calls, *spec.methods.values(), *further):
        for entry in call.arguments:
            if isinstance(entry, ValueEntry) and isinstance(entry.value, str) and not entry.attribute:
                in_calls |= _names_of(call.key, entry.value, known | earlier.get(call.key, set()), signature)
    # A text in `init`, or a carried name, may be spelt like an opt-in option without meaning it.
    absent = set(signature.opt_in) - declared.keys() - (in_calls - spec.carried)
    if spec.binding.train or isinstance(spec.binding.init, list):  # both are as new as sdpa's rate
        absent -= {RATE}
    present = {*choices.keys() - absent, *spec.given, *spec.outputs}
    absent -= {name for name, other in signature.comes_with.items() if other in present}
    passed = in_calls | spec.built_from
    if BLOCK_MASK in in_calls - spec.carried and MASK_MOD in absent:
        raise BindingError(
            "call", f'`{BLOCK_MASK}` is made from a function. Add {MASK_MOD} = "file.py:name".'
        )
    options = {n: values if n in passed else values[:1] for n, values in choices.items() if n not in absent}
    for name, value in declared.items():
        if name not in choices:
            raise BindingError("options", f"`{name}` is unknown. {nearest(name, choices)}")
        options[name], key = tuple(value) if isinstance(value, list) else (value,), f"options.{name}"
        if not options[name] or (len(options[name]) > 1 and name not in {*passed, *ENCODING_OPTIONS}):
            raise BindingError(key, "give one value, or pass the option in `init` or `call`.")
        is_numeric = not all(isinstance(choice, str | bool) for choice in choices[name])
        for item in options[name] if name not in signature.further else ():
            if isinstance(item, dict) and not any(isinstance(choice, dict) for choice in choices[name]):
                raise BindingError(key, "it cannot be a table. Give one value, or a list of values.")
            if is_numeric and isinstance(item, str):
                _names_of(key, item, axes, signature)
            elif not is_numeric and item not in choices[name]:
                valid = [str(choice).lower() for choice in choices[name]]
                raise BindingError(key, f"it cannot be {item!r}. {nearest(str(item), valid)}")
    for name in (name for name in signature.further if name in declared and name not in passed):
        family_options = [each for each in choices if each not in signature.further]
        advice = f"Pass it in `init` or `call`. {nearest(name, family_options)}"
        raise BindingError("options", f"`{name}` is no option of the family, and is not passed. {advice}")
    return options


def _names_of(key: str, text: str, known: set[str], signature: Signature) -> frozenset[str]:
    names = names_in(text)
    for name in sorted((names if names is not None else {text}) - known):
        if name in (*signature.inputs, *signature.parameters, *MASK_FORMS):
            raise BindingError(key, f'give the axes of `{name}` in order, as in "{name}:B,S".')
        raise BindingError(key, f"`{name}` is unknown; quote literal text. {nearest(name, known)}")
    return names or frozenset()


def _check_complete(spec: CallSpec) -> None:
    signature = spec.signature
    # A binding may carry a result under a name that a later variant took.
    outputs = set(signature.outputs).difference(*signature.variants.values())
    for name in sorted(spec.carried & {*outputs, *WEIGHT_FORMS}):
        raise BindingError("returns", f'give the axes of `{name}` in order, as in "{name}:B,S".')
    if not spec.outputs:
        raise BindingError("returns", f"name at least one of {', '.join(signature.outputs)}, with its axes.")
    needless = {name for given in spec.given for name in signature.stands_for.get(given, ())}
    covered = {*spec.given, *(signature.optional.keys() - spec.needed), *needless}
    if missing := [name for name in signature.inputs if name not in covered]:
        raise BindingError("call", f"it does not pass {', '.join(missing)}. Add it, with its axes.")
    if spec.has_oracle and (missing := [name for name in signature.parameters if name not in covered]):
        why = f" (needed if {signature.needed_if[missing[0]]})" if missing[0] in spec.needed else ""
        raise BindingError("parameters", f"map {', '.join(missing)} too{why}, or delete the whole table.")
