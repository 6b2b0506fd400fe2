"""A cache changes nothing but the cost."""

from dataclasses import replace

import numpy as np

from harness.properties.check import Check, check
from harness.properties.checks import gradients as shared
from harness.properties.context import CheckContext, Violation, without_nan
from harness.properties.inputs.recipe import SMALL_SHAPES, InputSpace
from harness.spec import Case, Feature, Gradient
from harness.spec.blocks.cache import CHUNK_STARTS

_TAKES_A_PREFILL = {"chunks": lambda chunks: chunks != "single"}
_HAS_SCHEDULES = {"chunks": lambda chunks: chunks in ("any", "prefill")}


def _in_one_call(case: Case) -> Case:
    return case.with_arrays({CHUNK_STARTS: np.arange(case.sizes["S"]) == 0})


@check(
    "schedule",
    claim="Any schedule of prefill and steps gives the same as one full pass.",
    why="A model is trained on full passes, and generates through its cache.",
    hint="A new token stands after all earlier ones, evicted or not, and reads the cached ones too.",
    binding_hint='If the code is meant for one prefill and then single tokens, set chunks = "prefill" under '
    '[options]. If it has no cache, set chunks = "whole".',
    inputs=InputSpace(regimes=("unit",), least={"S": 4}, options=_HAS_SCHEDULES),
    explained_by=("deterministic",),
    trials=110,
)
def schedule(ctx: CheckContext, case: Case) -> None:
    expected = ctx.expect.rerun_bounds(case, without_nan(ctx.run(_in_one_call(case))))
    lengths = np.diff([0, *1 + np.flatnonzero(case.arrays[CHUNK_STARTS][1:]), case.sizes["S"]]).tolist()
    ctx.compare.close(expected, ctx.run(case), f"in chunks of {lengths} against one full pass, ")


def _of_a_full_pass(claim: Check) -> Check:
    """Code that is written for inference alone refuses a backward pass, or cuts the values off from it."""

    def test(ctx: CheckContext, case: Case) -> None:
        try:
            claim.test(ctx, _in_one_call(case))
        except Violation as violation:
            values = Gradient("Wv" if "Wv" in ctx.capabilities.arrays else "values")
            violation.hazard |= not np.any(violation.seen.get(values, 0))
            raise

    return replace(claim.drawing(options=_TAKES_A_PREFILL), test=test)


gradients = replace(
    _of_a_full_pass(shared.gradients),
    claim="In one full pass, the gradient of every input and parameter equals the analytic one.",
)
finite_differences = _of_a_full_pass(shared.finite_differences)

cached_gradients = replace(
    shared.gradients.drawing(
        shapes=SMALL_SHAPES, least={"S": 3}, options={"chunks": lambda chunks: chunks != "whole"}
    ),
    id="cached-gradients",
    claim="Gradients flow back through the cache as they do in one full pass.",
    why="It matters only for training in chunks. A cache that serves inference may be detached.",
    hint="To train through the cache, extend it with cat: do not detach it or write into it in place.",
    needs=(Feature.AUTOGRAD, Feature.ORACLE),
    explained_by=("gradients",),
    trials=30,
    fuzzing="hazard",
)
