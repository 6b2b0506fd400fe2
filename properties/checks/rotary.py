"""A rotation keeps lengths, and makes scores depend on distance alone."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.checks import dtypes
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import SMALL, InputSpace
from harness.spec import Case
from harness.spec.ball import Ball, einsum
from harness.spec.blocks.rope_table import table_of
from harness.spec.blocks.rotary import MROPE_POSITIONS, ROUNDED_FREQUENCIES, call_lengths

_SHIFTS = (1, 2, 7, 30)


@check(
    "norms",
    claim="Every vector keeps its length, but for the magnitude that `rope_scaling` gives.",
    why="A rotation that stretches some positions makes them win or lose every softmax.",
    hint="Both channels of a pair need the same angle, and exactly one of their two sines a minus sign.",
    inputs=InputSpace(regimes=("unit",)),
    explained_by=("deterministic",),
    trials=60,
)
def norms(ctx: CheckContext, case: Case) -> None:
    seen = ctx.run(case)
    for output in ctx.capabilities.outputs:
        name, ball = f"the squared norm of {output}", ctx.expect.truth(case)[output]
        ctx.compare.close({name: (ball * ball).sum(-1)}, {name: np.square(seen[output], dtype=float).sum(-1)})


def _shifted(ctx: CheckContext, case: Case, shift: int) -> Case:
    """The same vectors, `shift` positions later. Code that takes no positions gets more vectors in front."""
    moved: Case | None
    if given := [name for name in ("positions", MROPE_POSITIONS) if name in case.arrays]:
        moved = case.with_arrays({name: case.arrays[name] + shift for name in given})
    elif len(ctx.capabilities.options["offset"]) > 1:
        moved = case.with_options(offset=case.option("offset") + shift)
    else:
        moved = ctx.formula.resized(case, ctx.capabilities, "S", [*[0] * shift, *range(case.sizes["S"])])
    if moved is None or not ctx.formula.admits(moved, ctx.capabilities):
        raise NotApplicable
    return moved


@check(
    "position-shift",
    claim="Moving every position by the same amount keeps the dot product of any two rotated vectors.",
    why="This is what a rotary embedding is for: a score sees only how far apart two tokens are.",
    hint="Each angle must be the position times a fixed frequency, the same for the queries and the keys.",
    inputs=replace(SMALL, least={"S": 2}),
    explained_by=("deterministic", "norms"),
    trials=60,
)
def position_shift(ctx: CheckContext, case: Case) -> None:
    shift, length = _SHIFTS[case.seed % len(_SHIFTS)], case.sizes["S"]

    def scores(run: Case) -> Ball:
        """Of the first head, from the code's own results, with the radii of right ones."""
        seen, oracle = ctx.run(run), ctx.expect.truth(run)
        query, keys = (
            replace(oracle[name], value=seen[name].astype(float))[:, 0, -length:]
            for name in (ctx.capabilities.outputs[0], ctx.capabilities.outputs[-1])
        )
        return einsum("btd,bsd->bts", query, keys)

    moved = _shifted(ctx, case, shift)
    if not ctx.formula.alike(case, moved):
        raise NotApplicable
    before, after = scores(case), scores(moved)
    expected = replace(before, radius=before.radius + after.radius)
    when = f"against the same vectors {shift} position(s) earlier, "
    ctx.compare.close({"score": expected}, {"score": after.value}, when)


@check(
    "new-positions",
    claim="A module that is called again at other positions uses those.",
    why="A decoder calls it with the same length, and a new position, at every step.",
    hint="Look for cosines and sines that are kept for as long as the length stays the same.",
    inputs=SMALL,
    explained_by=("deterministic", "formula", "no-stale-state"),
    trials=16,
)
def new_positions(ctx: CheckContext, case: Case) -> None:
    moved = _shifted(ctx, case, _SHIFTS[case.seed % len(_SHIFTS)])
    ctx.run(case)
    seen = ctx.run(moved, Forward(reuse=True))
    ctx.match_oracle(moved, seen, when="after a call at earlier positions, ")
    table, length = table_of(case.options), int(call_lengths(case).max())
    if table.depends_on_length and length < table.trained:
        _back_within_the_trained_length(ctx, case, table.trained + 1 - length, table.kind == "dynamic")


def _back_within_the_trained_length(ctx: CheckContext, case: Case, shift: int, is_hazard: bool) -> None:
    """Some libraries keep dynamic NTK's largest base on purpose."""
    with suppress(NotApplicable):
        ctx.run(_shifted(ctx, case, shift), Forward(reuse=True))
        try:
            ctx.match_oracle(
                case, ctx.run(case, Forward(reuse=True)), when="after a call past the trained length, "
            )
        except Violation as violation:
            violation.hazard |= is_hazard
            violation.hint = "Choose the frequencies anew in each call, by that call's last position."
            raise


def _right_in_half_precision(ctx: CheckContext, case: Case) -> None:
    """Casting a module rounds a buffer of frequencies. The code itself is right, so that is a hazard."""
    try:
        dtypes.half_precision.test(ctx, case)
    except Violation as violation:
        cast = case.with_options(**{ROUNDED_FREQUENCIES: True})
        if violation.error is None:
            with suppress(Violation):
                ctx.match_oracle(cast, violation.seen, ctx.capabilities.result_keys(case))
                violation.hazard = True
                violation.message += f", as if the frequencies had been cast to {case.dtype} with the module"
        raise


half_precision_inside = replace(dtypes.half_precision, test=_right_in_half_precision)  # of attention
half_precision = replace(
    half_precision_inside.drawing(shapes=("different", "long", "small", "edges", "long", "wide")),
    hint="Keep frequencies, positions and angles in float32, and cast only the cosines and sines.",
)
