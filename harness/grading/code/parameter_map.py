"""Finds the parameters of code that has renamed some or left out a bias, so that the rest can be judged."""

from dataclasses import replace

from harness.calling.call_spec import CallSpec
from harness.calling.parameters import is_bias
from harness.calling.paths import ModulePath
from harness.calling.subject import Construct, Subject
from harness.sandbox.ending import WorkerEnded
from harness.spec import Case

Shape = tuple[int, ...]
_PRIMES = (2, 3, 7, 13, 29, 59)  # no two are equal, and none is the sum or the product of two others


def adapted_spec(subject: Subject, contract: CallSpec) -> CallSpec:
    """`contract` itself if it fits, or if no module can be built. One with no map if none can be found."""
    assert contract.contract
    sizes = dict(zip(contract.contract.init, _PRIMES, strict=False))
    try:
        seen = subject.run(Case(sizes, {}), Construct(seeded=False))
    except WorkerEnded:
        return contract
    held = {str(name): tuple(n for n in array.shape if n > 1) for name, array in seen.results.items()}
    found: dict[str, ModulePath] = {}
    layers: dict[str, str] = {}  # the code's name for each layer of the contract
    for name in sorted(contract.parameters, key=is_bias):
        path, layer = contract.parameters[name], _layer(contract.parameters[name].name)
        candidates = {n: shape for n, shape in held.items() if is_bias(n) == is_bias(name)}
        if is_bias(name):
            candidates = {n: shape for n, shape in candidates.items() if _layer(n) == layers.get(layer)}
        if fitted := _only_fit(path, contract.signature.shape(name, sizes), candidates):
            found[name], layers[layer] = fitted, _layer(fitted.name)
    if seen.error or found == contract.parameters:
        return contract
    complete = contract.parameters.keys() - found.keys() <= contract.signature.optional.keys()
    return contract.with_parameters(found if complete else {})


def how_adapted(contract: CallSpec, spec: CallSpec) -> str:
    taken = {path.name: spec.binding.parameters.get(name, "0") for name, path in contract.parameters.items()}
    changes = ", ".join(f"{ours} to be {theirs}" for ours, theirs in taken.items() if theirs != ours)
    return f"The parameters are not those of the contract. To check the rest, we took {changes}."


def _layer(name: str) -> str:
    return name.rpartition(".")[0]


def _only_fit(path: ModulePath, shape: Shape, held: dict[str, Shape]) -> ModulePath | None:
    fits = [name for name in held if held[name] in (shape, shape[::-1])]
    fits = [path.name] if path.name in fits else fits
    return replace(path, name=fits[0], transposed=held[fits[0]] != shape) if len(fits) == 1 else None
