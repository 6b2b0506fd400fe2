"""Bahdanau additive attention. Its references follow the contract of the built-in assignment."""

from dataclasses import replace

from harness.assignments import BUILT_IN
from harness.calling.parsing import read_binding
from harness.impls import IMPLS
from harness.properties.checks import contract, gradients, masking, projected_keys, single_head, state, values
from harness.properties.families._orders import DERIVATIVES, FIRST, HALF, PADDING, REUSE, SYMMETRY
from harness.properties.families.additive.any_case import OneQueryAtATime
from harness.properties.families.additive.regimes import BUILDER
from harness.properties.families.additive.stages import STAGES
from harness.properties.family import Family
from harness.properties.reference import references_in

_SIGNATURE, _ASSIGNMENT = BUILDER.formula.signature, BUILT_IN / "additive"
_SPEC = read_binding(_ASSIGNMENT / "binding.toml", _SIGNATURE, _ASSIGNMENT / "contract.toml")

FAMILY = Family(
    "additive",
    "Bahdanau attention: softmax(v . tanh(W q + U k + b)).",
    BUILDER,
    (
        contract.length_mask,
        contract.parameters,
        contract.seeded_start,
        projected_keys.scores,
        replace(values.shapes, needs_to_run=("parameters", "scores")),
        *FIRST[1:],
        masking.masked_weights,
        contract.worked_example,
        values.formula.following("scores", "worked-example"),
        single_head.weighted_read,
        values.query_dependence,
        gradients.gradients,
        *DERIVATIVES,
        masking.padding_content,
        *PADDING,
        *SYMMETRY,
        values.large_scores,
        state.no_stale_state,
        projected_keys.proj_equality,
        projected_keys.proj_used,
        projected_keys.proj_gradients,
        *REUSE,
        *HALF,
        contract.unusual_input,
        contract.validation,
    ),
    references_in(IMPLS / "additive", _SIGNATURE, _SPEC),
    mutated=("tinyllm", "torch"),
    stages=STAGES,
    for_any_case=OneQueryAtATime,
)
