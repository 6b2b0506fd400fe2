"""Mask builders."""

from dataclasses import replace

from harness.properties.check import check
from harness.properties.checks import state, values
from harness.properties.context import CheckContext, NotApplicable
from harness.properties.families._orders import FIRST
from harness.properties.families._small import small_family, with_trials
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES
from harness.spec import Case
from harness.spec.families.mask import FORMULA

formula = replace(
    values.formula.drawing(shapes=(*SMALL_SHAPES, "different", "small", "edges", "small", "batch", "long")),
    claim="The mask hides exactly the positions that it should.",
    why="A mask that is off by one position lets a model see the answer, or hides a token from itself.",
    hint="Print the mask for the smallest input. Rows are queries, and columns are keys.",
    trials=60,
)


@check(
    "boolean",
    claim="With the option `boolean`, the mask holds True and False.",
    why="`~`, indexing and torch's attention each take a mask of numbers to mean something else.",
    hint="Build it from a comparison, or convert it at the end.",
    inputs=replace(SMALL, shrink="nothing"),
    trials=4,
)
def boolean(ctx: CheckContext, case: Case) -> None:
    if not case.option("boolean"):
        raise NotApplicable
    for name, mask in ctx.run(case).items():
        if name != "additive_mask" and mask.dtype != bool:
            ctx.fail(f"{name} holds numbers, and should hold True and False")


FAMILY = small_family(
    "mask",
    "Mask builders: causal, padding, window and combined, as keep, pad or additive masks.",
    FORMULA,
    [*with_trials(12, *FIRST), formula, boolean, state.no_stale_state],
    ordinary=("unit",),
    subject_class="harness.calling.mask_subject:MaskSubject",
)
