"""A chunked form equals the recurrence, and a state can be carried from one call to the next."""

from dataclasses import replace

import numpy as np

from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Skipped, Violation, without_nan
from harness.properties.inputs.recipe import InputSpace
from harness.spec import MASK, SOURCE, Case, rounded
from harness.spec.blocks.linear_state import GATES
from harness.spec.elementwise import widened

CARRIED = {"final_state": "initial_state", "final_normaliser": "initial_normaliser"}
_USUAL_CHUNKS = (16, 32, 64, 128)
_FORGOTTEN = 1e-5  # what right code may keep of old tokens, by a floor under a decay


@check(
    "chunks",
    claim="Results and gradients equal the recurrence's at lengths around the usual chunk sizes, up to 200.",
    why="A chunked form runs other code between chunks, and for a last chunk that is not full.",
    hint="Check what each chunk takes over from the one before, and what fills the last one.",
    inputs=InputSpace(shapes=("long", "edges", "edges"), gradients="also"),
    explained_by=("deterministic", "formula", "gradients"),
    trials=18,
)
def chunks(ctx: CheckContext, case: Case) -> None:
    ctx.match_oracle(case, ctx.run(case), ctx.capabilities.result_keys(case))


@check(
    "carried-state",
    claim="Two calls, of which the second starts from the state that the first left, equal one call.",
    why="A model is trained on whole sequences, and generates from a prompt's state.",
    hint="The final state must hold every token and no padding. The initial one decays like any other.",
    inputs=InputSpace(shapes=("different", "edges", "small"), least={SOURCE: 2}, options={"causal": bool}),
    explained_by=("deterministic", "formula", "chunks"),
    trials=12,
)
def carried_state(ctx: CheckContext, case: Case) -> None:
    capabilities, length = ctx.capabilities, case.sizes[SOURCE]
    carried = {out: to for out, to in CARRIED.items() if out in capabilities.outputs and to in case.arrays}
    if "final_state" not in carried:
        raise Skipped("the code does not both take and return a state")
    if case.option("normalise") and "final_normaliser" not in carried:
        raise NotApplicable("the code does not both take and return a normaliser")
    case = case.with_arrays({MASK: case.arrays[MASK] | True} if MASK in case.arrays else {})
    # Most calls in decoding have one token. Some code takes only whole chunks.
    for cut in (length - 1 if case.seed % 3 == 0 else case.seed % length, 1, *_USUAL_CHUNKS):
        parts = (list(range(cut)), list(range(cut, length))) if 0 < cut < length else ()
        halves = [half for at in parts if (half := ctx.formula.resized(case, capabilities, SOURCE, at))]
        if len(halves) == 2:
            break
    else:
        raise NotApplicable
    first = without_nan(ctx.run(halves[0]))
    given = {to: rounded(first[out], case.dtype) for out, to in carried.items()}
    both = dict(without_nan(ctx.run(halves[1].with_arrays(given))))
    if "context" in both:
        both["context"] = np.concatenate([first["context"], both["context"]], 2)
    expected = ctx.expect.rerun_bounds(case, both)
    expected = {key: ball for key, ball in expected.items() if key in ("context", *carried)}
    ctx.rerun(expected, case, f"against two calls of {cut} and {length - cut} token(s), ")


def _strong_decay(ctx: CheckContext, case: Case) -> None:
    if not case.arrays.keys() & GATES:
        raise Skipped("the code takes no gate")
    for each in (case.forward_only(), case):
        _forgets(ctx, each)


def _forgets(ctx: CheckContext, case: Case) -> None:
    seen, keys = ctx.run(case), ctx.capabilities.result_keys(case)
    try:
        if ctx.reference:
            ctx.match_oracle(case, seen, keys)
        else:
            ctx.compare.close({key: widened(ctx.expect.truth(case)[key], _FORGOTTEN) for key in keys}, seen)
    except Violation as violation:
        violation.hazard = not all(np.isfinite(array).all() for array in seen.values())
        raise


strong_decay = replace(
    chunks.drawing(shapes=("different", "edges"), regimes=("forgetful",), least={SOURCE: 3}),
    id="strong-decay",
    test=_strong_decay,
    claim="Gates that sum to hundreds below 0 give the right results. An overflow is only a hazard.",
    why="A trained model forgets at a boundary. exp of minus the gates' sum then overflows.",
    hint="Subtract the running sums of the gates, and mask the future, before exp.",
    explained_by=("chunks",),
    trials=6,
)
