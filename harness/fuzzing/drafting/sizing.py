"""Guesses which constructor argument is which size, and which parameter is which, from their shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from harness.calling.parameters import is_bias
from harness.fuzzing.drafting.names import likeness
from harness.spec import Signature

MAX_ASSIGNMENTS = 5000


@dataclass(frozen=True)
class Sizing:
    """A guess at what a constructor's arguments and a module's parameters are."""

    argument_of: dict[str, str]  # for each axis that the constructor sets
    parameters: dict[str, str]  # empty unless every one that the oracle needs was found


def sized_axes(signature: Signature) -> list[str]:
    """The axes that a constructor sets: those of the parameters, or else the widths."""
    axes = [axis for shape in signature.parameters.values() for axis in shape]
    return list(dict.fromkeys(axes or [axis for axis, role in signature.roles.items() if role == "width"]))


def guess_sizing(
    signature: Signature, values: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> Sizing:
    """`shapes` are those of a module that was built with `values`, which all differ."""
    axes = sized_axes(signature)
    best, best_score = Sizing({}, {}), float("-inf")
    for choice in islice(product(values, repeat=len(axes)), MAX_ASSIGNMENTS):
        argument_of = dict(zip(axes, choice, strict=True))
        found = _map_parameters(signature, {axis: values[name] for axis, name in argument_of.items()}, shapes)
        score = 10 * len(found) + 3 * len(set(choice)) + sum(map(likeness, axes, choice))
        score += sum(likeness(name, path) - path.endswith(".T") for name, path in found.items())
        if score > best_score:
            complete = all(name in found or name in signature.optional for name in signature.parameters)
            best, best_score = Sizing(argument_of, found if complete else {}), score
    return best


def _map_parameters(
    signature: Signature, sizes: Mapping[str, int], shapes: Mapping[str, Sequence[int]]
) -> dict[str, str]:
    free = {name: [n for n in shape if n != 1] for name, shape in shapes.items()}
    wanted = {name: [sizes[axis] for axis in axes] for name, axes in signature.parameters.items()}
    found: dict[str, str] = {}
    for names in (("Wq", "Wk", "Wv"), ("b_q", "b_k", "b_v")):  # one layer for q, k and v
        shape = wanted.get(names[0], [0])
        for theirs in [theirs for theirs, has in free.items() if has == [3 * shape[0], *shape[1:]]][:1]:
            found |= {name: f"{theirs}[{at}*E:{at + 1}*E]" for at, name in enumerate(names)}
            del free[theirs]
    for name, shape in [pair for pair in wanted.items() if pair[0] not in found]:
        fitting = [n for n, has in free.items() if shape in (has, has[::-1]) and is_bias(n) == is_bias(name)]
        if best := max(fitting, key=lambda theirs: likeness(name, theirs), default=None):
            found[name] = best if free.pop(best) == shape else f"{best}.T"
    left = [name for name, shape in wanted.items() if name not in found and len(shape) == 2]
    if len(left) == 2:  # they may be one matrix, side by side
        (rows, first), (_, second), cut = wanted[left[0]], wanted[left[1]], signature.parameters[left[0]][1]
        for theirs in [theirs for theirs, has in free.items() if has == [rows, first + second]][:1]:
            found |= {left[0]: f"{theirs}[:, :{cut}]", left[1]: f"{theirs}[:, {cut}:]"}
    return {name: found[name] for name in wanted if name in found}
