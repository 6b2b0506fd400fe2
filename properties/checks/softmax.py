"""A softmax takes scores of any size."""

from dataclasses import replace

from harness.properties.check import check
from harness.properties.checks import values
from harness.properties.context import CheckContext
from harness.properties.inputs.recipe import SMALL
from harness.spec import Case

formula = replace(
    values.formula,
    claim="The result is the softmax along the given axis, which reports call S and show last.",
    why="Attention's weights, and every loss over classes, go through it.",
    hint="Take the maximum and the sum along that same axis, and keep it as an axis of length 1.",
    trials=44,
)

large_scores = replace(
    values.large_scores.drawing(regimes=("sharp", "offset", "offset"), least={"S": 2, "B": 2}),
    hint="Subtract each row's own largest score before exp.",
    trials=24,
    fuzzing="required",
)


@check(
    "minus-infinity",
    claim="A score of -inf gets weight 0 and no gradient, and the rest of its row sums to 1.",
    why="That is how attention masks a position.",
    hint="Subtract the row's maximum, and not its mean or minimum. Do not multiply a score by a weight.",
    inputs=replace(SMALL, regimes=("hidden",), gradients="also", least={"S": 3}),
    explained_by=("deterministic", "formula", "gradients"),
    trials=12,
)
def minus_infinity(ctx: CheckContext, case: Case) -> None:
    ctx.match_oracle(case, ctx.run(case), ctx.capabilities.result_keys(case))
