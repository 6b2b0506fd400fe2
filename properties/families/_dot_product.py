"""What the dot-product families share: value regimes, references, mutants and diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from harness.calling.binding import Binding, Step
from harness.calling.call_entries import SO_FAR
from harness.calling.encodings.beams import BEAM_IDX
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
from harness.spec import MASK, PAIR_MASK, QUERIES, SOURCE, WEIGHTS, Array, Signature
from harness.spec.block import Random
from harness.spec.blocks.documents import DOCUMENTS
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.formula import Formula
from harness.spec.ragged import (
    APPEND,
    BEAMS,
    CACHE_ROPE,
    CACHE_VARIABLES,
    ENCODING_OPTIONS,
    KV_CACHE,
    PACKED,
    QUERY_MASK,
)

# No tanh bounds these scores, so large inputs, or large numbers in the padding, are a hazard.
_ORDINARY = ("unit", "peaked", "unit", "tiny", "unit", "ties", "uneven")
_ENCODINGS = {
    PACKED: (PACKED, "cu_seqlens_q", "cu_seqlens_k"),
    KV_CACHE: (CACHE_ROPE, *CACHE_VARIABLES),
    APPEND: (),
}
mild_padding_content = masking.padding_content.drawing(garbage=("3",))


def dot_product_family(
    name: str, summary: str, formula: Formula, checks: Sequence[Check], prefix: str = "", **more: Any
) -> Family:
    """`prefix` starts the names of the references' files and functions."""
    signature = formula.signature
    builder = CaseBuilder(formula, _regimes(signature), _ORDINARY)
    # The numpy reference, which mutants edit, also reads packed rows and caches, and reorders beams.
    bindings = (_reference_binding(signature, each, prefix) for each in (False, True))
    plain, encoded = (parse_binding(binding, signature) for binding in bindings)
    references = references_in(IMPLS / "dot_product", signature, plain, prefix)
    references["numpy"] = replace(references["numpy"], spec=encoded)
    released = IMPLS / "released" / name
    return Family(
        name,
        summary,
        builder,
        tuple(checks),
        references,
        released=references_in(released, signature) if released.is_dir() else {},
        shares_mutants=True,
        large_checks=more.pop("large_checks", REAL_SIZES),
        stages=stages_of(builder),
        subject_class=more.pop("subject_class", "harness.calling.serving_subject:ServingSubject"),
        **more,
    )


def _reference_binding(signature: Signature, encoded: bool, prefix: str) -> Binding:
    """It passes every array and option by its name, so a new block's reach the references unasked."""

    def spelt(name: str) -> str:
        return f"{name}:{','.join(signature.axes(name))}"

    length = SOURCE if QUERIES in signature.roles else SO_FAR
    masks = {MASK: f"real=keep_mask:B,1,1,{length}", PAIR_MASK: "pairs=keep_mask:B,H,T,S"}
    masks[DOCUMENTS] = f"{DOCUMENTS}={DOCUMENTS}:B,{length}"
    arrays = [*signature.inputs, *signature.parameters, *signature.constants]
    arrays = [name for name in arrays if name != QUERY_MASK]
    options = [name for name in signature.options if name not in ENCODING_OPTIONS]
    names = [*options, *signature.roles.keys() & {"D", "E"}, "cache"]
    names += ["training", "seed"] if (train := "dropout" in signature.options) else []
    returned = ("context", WEIGHTS, "output", LSE)
    results = [spelt(name) if name in signature.outputs else "_" for name in returned]
    call = [masks.get(name, f"{name}={spelt(name)}") for name in arrays] + [f"{n}={n}" for n in names]
    binding = Binding(
        f"{prefix}attend", call, returns=[*results, "cache"], backward=f"{prefix}backward", train=train
    )
    if encoded and BEAMS in signature.options:
        binding.reorder = Step("reorder", ["cache", BEAM_IDX], ["cache"])
    for option, variables in _ENCODINGS.items() if encoded else ():
        if option in signature.options:
            binding.options[option] = list(signature.options[option])
            binding.call += [f"{name}={name}" for name in variables]
    return binding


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
