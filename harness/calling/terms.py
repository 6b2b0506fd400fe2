"""Parses and checks the keys by which a binding states a contract. docs/bindings.md explains them."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import Any

from harness.base.errors import nearest
from harness.calling.binding import Binding, LayerBackward, Step
from harness.calling.call_entries import ArrayEntry, EntryParser, ValueEntry, split_array, split_keyword
from harness.calling.call_spec import SETTERS, BackwardCall, Call, CallSpec, name_of
from harness.calling.encodings.beams import BEAM_IDX
from harness.calling.errors import BindingError
from harness.calling.misfits import init_entries
from harness.calling.parameters import is_bias
from harness.calling.paths import ModulePath
from harness.calling.refusals import check_refusal
from harness.spec import Signature
from harness.spec.ragged import BEAMS


def setter_steps(table: Mapping[str, Any], signature: Signature, prefix: str = "") -> Iterator[Step]:
    """A parameter that is named without axes has the family's. A dotted TOML key arrives as nested tables."""

    def with_axes(entry: Any) -> Any:
        name = split_keyword(entry)[1] if isinstance(entry, str) else ""
        return f"{entry}:{','.join(signature.axes(name))}" if name in signature.parameters else entry

    for method, entries in table.items():
        if isinstance(entries, dict):
            yield from setter_steps(entries, signature, f"{prefix}{method}.")
        elif isinstance(entries, list):
            yield Step(prefix + method, list(map(with_axes, entries)))
        else:
            raise BindingError(SETTERS, f'give `{prefix}{method}` a list of arguments, as in ["Wq", "b_q"].')


def by_name(entry: Any, names: Collection[str]) -> Any:
    """What an earlier call took or gave is passed on as it is, so its axes need not be written again."""
    keyword, text = split_keyword(entry) if isinstance(entry, str) else ("", "")
    if (parts := split_array(text)) and parts[0] in names:
        return f"{keyword}={parts[0]}" if keyword else parts[0]
    return entry


def further_methods(binding: Binding, parser: EntryParser) -> dict[str, Call]:
    """Each under its name, with a number if it is called more than once."""
    signature = parser.signature
    computed = [*signature.steps, *signature.outputs]
    methods: dict[str, Call] = {}
    for step in binding.methods:
        arguments = tuple(parser.argument("methods", entry, computed) for entry in step.call)
        results = tuple(parser.step("methods", entry) for entry in step.returns)
        if not any(isinstance(entry, ArrayEntry) for entry in results):
            advice = f"Name one of {', '.join(computed)} in its `returns`, with its axes."
            raise BindingError("methods", f"`{step.method}` has no result to check. {advice}")
        count = sum(call.method == step.method for call in methods.values())
        label = f"{step.method} (call {count + 1})" if count else step.method
        methods[label] = Call("methods", step.method, arguments, results)
    return methods


def backward_call(spec: CallSpec, backward: LayerBackward, parser: EntryParser) -> BackwardCall:
    fed = [f"d_{name}" for name in spec.outputs if name not in spec.constant]
    known = {*fed, *spec.outputs, *(entry.name for entry in spec.arrays)}
    written = [by_name(entry, known) for entry in (fed if backward.call is None else backward.call)]
    arguments = [
        ValueEntry(*split_keyword(e)[::-1]) if isinstance(e, str) else ValueEntry(e) for e in written
    ]
    for name in (name for name in fed if name not in map(name_of, arguments)):
        advice = f"Add it to `call`, or list `{name[2:]}` under `constant`."
        raise BindingError("backward", f"it is not given `{name}`. {advice}")
    returns = tuple(name.partition(":")[0].strip().removeprefix("d_") for name in backward.returns)
    valid = _differentiable(spec)
    listed = {*returns, *backward.attributes} - {"_", *spec.binding.optional}
    for name in sorted(listed - valid):
        raise BindingError("backward", f"the code is given no array `{name}`. {nearest(name, valid)}")
    if not listed:
        raise BindingError("backward", 'say which gradients it gives, as in returns = ["query", "keys"].')
    sizes = dict.fromkeys([*spec.signature.roles, *spec.signature.products])
    paths = {
        n: ModulePath.parse(f"backward.attributes.{n}", at, sizes) for n, at in backward.attributes.items()
    }
    return BackwardCall(Call("backward", backward.method, tuple(arguments), ()), returns, paths)


def reorder_call(step: Step, parser: EntryParser) -> Call:
    if BEAMS not in parser.signature.options:
        raise BindingError("reorder", "only the family `decode` has a cache to reorder. Delete the key.")
    arguments = tuple(parser.argument("reorder", entry) for entry in step.call)
    results = tuple(parser.result("reorder", entry) for entry in step.returns)
    has_arrays = any(isinstance(entry, ArrayEntry) for entry in (*arguments, *results))
    if has_arrays or not any(BEAM_IDX in name_of(entry) for entry in arguments):
        example = f'{{ method = "reorder", call = ["cache", "{BEAM_IDX}"], returns = ["cache"] }}'
        raise BindingError("reorder", f"it passes `{BEAM_IDX}`, and no array with axes, as in {example}.")
    return Call("reorder", step.method, arguments, results)


def mapped_parameters(binding: Binding) -> dict[str, str]:
    """A bias that a module may lack is left unmapped, and so is set to 0 in a module that has it."""
    return {n: at for n, at in binding.parameters.items() if not (n in binding.optional and is_bias(n))}


def check_terms(spec: CallSpec) -> None:
    binding = spec.binding
    keywords = [keyword for keyword, _ in init_entries(binding.init)]
    if any(first and not second for first, second in pairwise(keywords)):
        raise BindingError("init", "put the positional arguments before those with a keyword.")
    _check_optional(spec)
    valid = _differentiable(spec)
    for name in sorted(spec.constant - spec.outputs.keys() - spec.carried):
        if name in valid:
            raise BindingError("constant", f"`{name}` is no result. List the others under `gradients`.")
        raise BindingError("constant", f"there is no result `{name}`. {nearest(name, spec.outputs)}")
    for name in binding.gradients if isinstance(binding.gradients, list) else ():
        if name not in valid | {*binding.parameters}:
            raise BindingError("gradients", f"the code is given no array `{name}`. {nearest(name, valid)}")
        if spec.backward and name not in (*spec.backward.returns, *spec.backward.attributes):
            raise BindingError("gradients", f"`backward` does not say where the gradient of `{name}` is.")
    for refusal in binding.refuses:
        check_refusal(spec, refusal)
    if binding.methods and not spec.has_oracle:
        raise BindingError("methods", "they are compared with the formula, so map the [parameters].")
    if (
        binding.padded_queries == "unjudged"
        and not (spec.has_oracle or binding.reference)
        and "keys" in spec.given
    ):
        raise BindingError("padded_queries", "for code that takes its keys apart, map the [parameters].")


def _differentiable(spec: CallSpec) -> set[str]:
    return spec.given.intersection([*spec.signature.inputs, *spec.signature.parameters])


def _check_optional(spec: CallSpec) -> None:
    signature = spec.signature
    needed = {*signature.inputs, *signature.parameters} - (signature.optional.keys() - spec.needed)
    entries = (entry for call in spec.calls for entry in call.arguments)
    passable = {*spec.options, *spec.carried}
    possible = [
        entry
        for entry in entries
        if (entry.name not in needed if isinstance(entry, ArrayEntry) else name_of(entry) in passable)
    ]
    valid = {name for entry in possible for name in (entry.keyword, name_of(entry)) if name}
    valid |= set(filter(is_bias, spec.binding.parameters))
    for name in (name for name in spec.binding.optional if name not in valid):
        why = "the formula needs it" if name in needed else "the binding passes no such array or option"
        raise BindingError("optional", f"`{name}` cannot be left out: {why}. {nearest(name, valid)}")
