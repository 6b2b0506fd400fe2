"""A causal query reads nothing that comes after it."""

import numpy as np

from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, without_nan
from harness.properties.inputs.recipe import InputSpace
from harness.spec import QUERIES, SOURCE, Case


@check(
    "future",
    claim="The future never changes the past.",
    why="A model that sees the next token trains to a low loss, and cannot generate.",
    hint="Check which triangle the causal mask keeps, and whether True means read or hide.",
    inputs=InputSpace(regimes=("unit",), least={QUERIES: 2, SOURCE: 2}, options={"causal": bool}),
    explained_by=("deterministic", "masked-weights", "formula"),
)
def future(ctx: CheckContext, case: Case) -> None:
    signature, readable = ctx.signature, ctx.formula.readable(case)
    reads = readable.reshape(-1, *readable.shape[-2:]).any(0)  # [T, S]
    last_read = np.where(reads, np.arange(reads.shape[1]), -1).max(1)
    if ctx.formula.reads_itself(case) or QUERIES not in signature.roles:
        last_read = np.maximum(last_read, np.arange(reads.shape[0]))
    if not len(ends := last_read[last_read < reads.shape[1] - 1]):
        raise NotApplicable
    end = ends[case.seed % len(ends)]
    changed = {}
    for name in signature.inputs.keys() & case.arrays.keys():
        for axis in set(ctx.formula.source_axes(case)).intersection(signature.axes(name)):
            later = signature.spread(np.arange(case.sizes[axis]) > end, (axis,), signature.axes(name))
            changed[name] = np.where(later, -case.arrays[name], case.arrays[name])
    expected = ctx.baseline(case)
    seen = without_nan(ctx.run(case.with_arrays(changed)))
    for key, ball in expected.items():
        along = QUERIES if QUERIES in signature.roles else SOURCE
        past = signature.spread(last_read <= end, (along,), signature.axes(key))
        np.copyto(ball.value, seen[key], where=~past)
    ctx.compare.close(expected, seen, f"against the same input with the signs flipped after position {end}, ")
