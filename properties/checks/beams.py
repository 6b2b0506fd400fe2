"""A cache follows its rows when beam search repeats and drops them."""

import numpy as np

from harness.calling.encodings.beams import BeamSearch, chunks_of, token_axis
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation, without_nan
from harness.properties.inputs.recipe import SMALL_SHAPES, InputSpace
from harness.spec import BATCH, SOURCE, Case, Signature
from harness.spec.ragged import BEAMS

_SHOWN = 3  # of the orders


@check(
    "beams",
    claim="After its rows are repeated, dropped and reordered, a cache gives what each row's own past gives.",
    why="Beam search does that after every step, and a row with another's past still gives fluent text.",
    hint="New row b is old row beam_idx[b]. Gather all that is kept for a row, into a copy.",
    inputs=InputSpace(shapes=(*SMALL_SHAPES, "batch"), regimes=("unit",), least={BATCH: 3, SOURCE: 5}),
    explained_by=("deterministic", "schedule", "formula"),
    trials=30,
    asked_by="reorder",
)
def beams(ctx: CheckContext, case: Case) -> None:
    if BEAMS not in case.options or len(chunks_of(case)) < 2:
        raise NotApplicable
    case = _with_shared_pasts(ctx.signature, case)
    expected = ctx.expect.rerun_bounds(case, without_nan(ctx.run(case)))
    search = BeamSearch(ctx.signature, case)
    orders = [str(parents.tolist()) for parents in search.parents]
    shown = ", then ".join(orders[:_SHOWN] + ["more"] * (len(orders) > _SHOWN))
    when = f"in chunks of {[end - start for start, end in search.chunks]}, with beam_idx {shown}, "
    try:
        ctx.compare.close(expected, ctx.run(case.with_options(**{BEAMS: True})), when)
    except Violation as violation:
        violation.when = when
        raise


def _with_shared_pasts(signature: Signature, case: Case) -> Case:
    """Most rows start as an earlier one does, and part from it between two calls."""
    random, arrays = np.random.RandomState(case.seed), {name: a.copy() for name, a in case.arrays.items()}
    axes = {name: axis for name in arrays if (axis := token_axis(signature, name, case)) is not None}
    starts = [start for start, _ in chunks_of(case)]
    for row in range(1, case.sizes[BATCH]):
        parent, end = random.randint(row), random.choice(starts)
        for name, axis in axes.items() if end else ():
            tokens = np.moveaxis(arrays[name], axis, 1)
            shared = slice(end if name in signature.inputs else None)
            tokens[row, shared] = tokens[parent, shared]
    return case.with_arrays(arrays)
