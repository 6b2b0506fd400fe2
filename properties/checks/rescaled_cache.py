"""Under dynamic NTK and longrope, a cache that outgrows the trained length is no longer one full pass."""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import SMALL
from harness.spec import MASK, SOURCE, Case, Feature, Results
from harness.spec.ball import RADII_ALLOWED
from harness.spec.blocks.cache import CHUNK_STARTS
from harness.spec.blocks.rope_scaling import RESCALED_CACHE
from harness.spec.blocks.rope_table import ROPE_SCALING, parsed, table_of

LONGEST_TRAINED, LONGEST_TRAINED_STEPWISE = 512, 64
_STEPS_PAST = 4


@check(
    "rescaled-cache",
    claim="Each call past the trained length turns its tokens by the frequencies for the length so far.",
    why="Dynamic NTK and longrope change the frequencies as a sequence grows. Cached keys may stay as they "
    "are, or be turned again.",
    hint="The length is the last position plus 1, and not the number of tokens in the call.",
    inputs=replace(
        SMALL,
        shapes=("small",),
        least={SOURCE: 3},
        scenarios=(RESCALED_CACHE,),
        options={ROPE_SCALING: lambda value: parsed(value).depends_on_length},
        shrink="sizes",
    ),
    needs=(Feature.ORACLE,),
    explained_by=("deterministic", "schedule", "formula"),
    trials=9,
    asked_by=ROPE_SCALING,
)
def rescaled_cache(ctx: CheckContext, case: Case) -> None:
    table, is_stepwise = table_of(case.options), case.option("chunks") == "single"
    longest = LONGEST_TRAINED_STEPWISE if is_stepwise else LONGEST_TRAINED
    if not table.depends_on_length or table.trained > longest:
        raise NotApplicable(f"it needs a trained length of at most {longest}")
    token = np.arange(table.trained + _STEPS_PAST)
    starts = (token == 0) | (token >= (1 if is_stepwise else table.trained - 1 + case.seed % 3))
    case = ctx.signature.take(case, SOURCE, token % case.sizes[SOURCE])
    real = {MASK: case.arrays[MASK] | True} if MASK in case.arrays else {}
    case = case.with_arrays({CHUNK_STARTS: starts, **real})
    if "max_positions" in ctx.capabilities.default_options:
        case = case.with_options(max_positions=max(case.option("max_positions"), len(token)))
    if ctx.capabilities.resolve(case.sizes) != case.sizes or not ctx.formula.admits(case, ctx.capabilities):
        raise NotApplicable("the binding allows no sequence past the trained length")
    seen = ctx.run(case)
    try:
        ctx.match_oracle(case, seen, when=f"with a cache that outgrows {table.trained} tokens, ")
    except Violation:
        if ctx.reference or not _turns_its_keys_again(ctx, case, seen):
            raise


def _turns_its_keys_again(ctx: CheckContext, case: Case, seen: Results) -> bool:
    """Then each call gives the last rows of one pass over all the tokens so far."""
    signature = ctx.signature
    for start, end in pairwise([*np.flatnonzero(case.arrays[CHUNK_STARTS]), case.sizes[SOURCE]]):
        so_far = signature.take(case, SOURCE, range(end)).with_arrays({CHUNK_STARTS: np.arange(end) == 0})
        truth = ctx.expect.truth(so_far)
        for name in ctx.capabilities.outputs:
            rows = (*[slice(None)] * signature.axes(name).index(SOURCE), slice(start, end))
            if truth[name][rows].distance(seen[name][rows]).max() > RADII_ALLOWED:
                return False
    return True
