"""The options and arrays that a binding with a reference adds to its family's."""

from collections.abc import Iterator
from dataclasses import replace

from harness.calling.binding import Binding
from harness.calling.call_entries import MASK_FORMS, WEIGHT_FORMS, split_array, split_keyword
from harness.calling.errors import BindingError
from harness.spec import BATCH, Axes, Scalar, Signature


def with_further_names(signature: Signature, binding: Binding) -> Signature:
    """A further array is an input like the others: it is filled with real numbers, and has a gradient."""
    axes = {*signature.roles, *signature.products}
    options: dict[str, tuple[Scalar, ...]] = {}
    for name, value in binding.options.items():
        if name not in signature.options and name not in axes and name not in signature:
            options[name] = tuple(value) if isinstance(value, list) else (value,)
    inputs: dict[str, Axes] = {}
    for text, name, written, cast in _arrays(binding):
        if name in signature or name in (*MASK_FORMS, *WEIGHT_FORMS, *signature.options, *options, *axes):
            continue
        if cast:
            raise BindingError("call", f"{text!r} is filled with real numbers. Leave out `as {cast}`.")
        factors = [each.strip().replace("...", BATCH) for each in written.replace("*", ",").split(",")]
        if set(factors) <= {"1", ""}:
            raise BindingError("call", f"{text!r} has no axis. Give a single number under [options].")
        known = [factor for factor in factors if factor in axes]  # the parser names any other
        known = [BATCH] * (BATCH in known) + [factor for factor in known if factor != BATCH]
        inputs.setdefault(name, tuple(known))
    return replace(
        signature,
        inputs=signature.inputs | inputs,
        options=signature.options | options,
        optional=signature.optional | dict.fromkeys(inputs),
        further=(*inputs, *options),
    )


def _arrays(binding: Binding) -> Iterator[tuple[str, str, str, str]]:
    """The text, name, axes and cast of each array that is passed."""
    for entry in (
        *binding.call,
        *(entry for step in (*binding.before, *binding.after) for entry in step.call),
    ):
        if isinstance(entry, str) and (parts := split_array(text := split_keyword(entry)[1])):
            yield text, *parts
