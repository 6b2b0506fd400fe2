"""What the dot-product families share: value regimes, references, mutants and diagnosis."""

from collections.abc import Sequence
from typing import Any

from harness.calling.binding import Binding
from harness.calling.parsing import parse_binding
from harness.impls import IMPLS
from harness.properties.check import Check
from harness.properties.checks import masking
from harness.properties.checks.real_sizes import REAL_SIZES
from harness.properties.family import Family
from harness.properties.inputs.cases import CaseBuilder
from harness.properties.inputs.regimes import Regime, common
from harness.properties.reference import references_in
from harness.properties.stage import stages_of
from harness.spec import MASK, PAIR_MASK, WEIGHTS, Array, Signature
from harness.spec.block import Random
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.formula import Formula

# No tanh bounds these scores, so large inputs, or large numbers in the padding, are a hazard.
_ORDINARY = ("unit", "peaked", "unit", "tiny", "unit", "ties", "uneven")
mild_padding_content = masking.padding_content.drawing(garbage=("3",))


def dot_product_family(
    name: str, summary: str, formula: Formula, checks: Sequence[Check], **more: Any
) -> Family:
    signature = formula.signature
    builder = CaseBuilder(formula, _regimes(signature), _ORDINARY)
    spec = parse_binding(_reference_binding(signature), signature)
    released = IMPLS / "released" / name
    return Family(
        name,
        summary,
        builder,
        tuple(checks),
        references_in(IMPLS / "dot_product", signature, spec),
        released=references_in(released, signature) if released.is_dir() else {},
        shares_mutants=True,
        large_checks=more.pop("large_checks", REAL_SIZES),
        stages=stages_of(builder),
        **more,
    )


def _reference_binding(signature: Signature) -> Binding:
    """It passes every array and option by its name, so a new block's reach the references unasked."""

    def spelt(name: str) -> str:
        return f"{name}:{','.join(signature.axes(name))}"

    masks = {MASK: "real=keep_mask:B,1,1,S", PAIR_MASK: "pairs=keep_mask:B,H,T,S"}
    arrays = [*signature.inputs, *signature.parameters, *signature.constants]
    names = [*signature.options, *signature.roles.keys() & {"D", "E"}, "cache"]
    names += ["training", "seed"] if (train := "dropout" in signature.options) else []
    returned = ("context", WEIGHTS, "output", LSE)
    results = [spelt(name) if name in signature.outputs else "_" for name in returned]
    call = [masks.get(name, f"{name}={spelt(name)}") for name in arrays] + [f"{n}={n}" for n in names]
    return Binding("attend", call, returns=[*results, "cache"], backward="backward", train=train)


def _regimes(signature: Signature) -> dict[str, Regime]:
    """For inputs called `query` and `keys`. Without keys, the one input stands for both."""

    def source(arrays: dict[str, Array]) -> str:
        return "keys" if "keys" in arrays else "x" if "x" in arrays else "query"

    def spread(low: float, high: float) -> Regime:
        def regime(arrays: dict[str, Array], random: Random) -> None:
            gain = 10 ** random.uniform(low, high)
            arrays[source(arrays)] *= gain if "keys" in arrays else gain**0.5

        return regime

    def offset(arrays: dict[str, Array], random: Random) -> None:
        """A part that all keys share moves the scores of a row far from 0 together."""
        keys, gain = arrays[source(arrays)], 10 ** random.uniform(1.3, 2.3)
        keys += (gain if "keys" in arrays else gain**0.5) * random.standard_normal(keys.shape[-1])

    def uneven(arrays: dict[str, Array], random: Random) -> None:
        for name in signature.inputs:
            if name in arrays:
                arrays[name] *= 10 ** random.uniform(-2, 1 if name == "values" else 0.2, arrays[name].shape)

    spreads = {"peaked": spread(0.1, 0.25), "sharp": spread(1.2, 2.2)}
    return {**common(signature), **spreads, "offset": offset, "uneven": uneven}
