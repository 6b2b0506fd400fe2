"""A cache gives back what it was given, and nothing else."""

from dataclasses import replace

import numpy as np

from harness.base.expressions import evaluate
from harness.calling.cache_subject import count_of
from harness.calling.subject import Forward, ForwardOverwriting
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES, InputSpace
from harness.spec import SOURCE, Case, Feature, Results
from harness.spec.blocks.cache import CHUNK_STARTS
from harness.spec.families.cache import positions_returned

_SEVERAL_CALLS = replace(SMALL, least={SOURCE: 3})
_EARLIER = ("deterministic", "formula")


def _right(ctx: CheckContext, case: Case, seen: Results, when: str = "") -> None:
    chunks = np.diff([0, *1 + np.flatnonzero(case.arrays[CHUNK_STARTS][1:]), case.sizes[SOURCE]]).tolist()
    when += f"after chunks of {chunks}, "
    for name in (name for name in map(count_of, ctx.capabilities.outputs) if name in seen):
        if seen[name] != (count := positions_returned(case)):
            ctx.fail(
                f"{when}{name} is {seen[name]}, and should be {count}", name, np.array(count), seen[name]
            )
    ctx.match_oracle(case, seen, when=when)


@check(
    "formula",
    claim="After any chunks, it gives back every key and value so far, in order, and their number.",
    why="Each step of decoding reads all that the cache gives it.",
    hint="Join the new chunk after the old ones along the positions, store the result, and return it.",
    inputs=InputSpace(shapes=(*SMALL_SHAPES, "small", "different", "edges"), regimes=("unit",)),
    explained_by=("deterministic",),
    trials=42,
)
def formula(ctx: CheckContext, case: Case) -> None:
    _right(ctx, case, ctx.run(case))


@check(
    "reset",
    claim="A cache that was reset is as good as a new one.",
    why="One cache serves prompt after prompt.",
    hint="Reset all that an update changes: the keys, the values and every counter, of each layer.",
    inputs=_SEVERAL_CALLS,
    needs=(Feature.RESET,),
    explained_by=_EARLIER,
    trials=8,
    interleaved=False,
)
def reset(ctx: CheckContext, case: Case) -> None:
    ctx.run(case.with_arrays({name: -case.arrays[name] for name in ctx.signature.inputs}))
    _right(ctx, case, ctx.run(case, Forward(reuse=True)), "on a cache that was used and reset, ")


@check(
    "separate-objects",
    claim="Two caches that are filled in turn do not affect each other.",
    why="Each layer, and each request, has a cache of its own.",
    hint="Make the storage in __init__, and not as a class attribute, a global or a default argument.",
    inputs=_SEVERAL_CALLS,
    explained_by=_EARLIER,
    trials=8,
)
def separate_objects(ctx: CheckContext, case: Case) -> None:
    _right(ctx, case, ctx.run(case, Forward(interrupted=True)), "beside a second cache, ")


@check(
    "own-copy",
    claim="The caller may overwrite its keys and values once it has passed them.",
    why="A decoder may reuse one buffer for every step. Many right caches keep their first chunk as it is.",
    hint="Copy a chunk that is stored without being joined to another.",
    inputs=_SEVERAL_CALLS,
    explained_by=_EARLIER,
    trials=8,
    fuzzing="hazard",
)
def own_copy(ctx: CheckContext, case: Case) -> None:
    _right(ctx, case, ctx.run(case, ForwardOverwriting()), "with each chunk overwritten after its call, ")


@check(
    "capacity",
    claim="With the option `refuses_overflow`, a token beyond `max_positions` raises an exception.",
    why="A write past the end of a buffer can be lost without an error.",
    hint="Before writing, compare the length plus the chunk's with the capacity.",
    inputs=replace(
        SMALL,
        options={"refuses_overflow": bool, "window": lambda window: not evaluate(window, {})},
        shrink="nothing",
    ),
    explained_by=_EARLIER,
    trials=4,
)
def capacity(ctx: CheckContext, case: Case) -> None:
    room = case.option("max_positions")
    longer = ctx.signature.take(case, SOURCE, np.arange(room + 1) % case.sizes[SOURCE])
    if longer.option("max_positions") != room:
        raise NotApplicable  # the capacity follows the length
    starts = np.isin(np.arange(room + 1), (0, room)) | (case.option("chunks") == "single")
    if not ctx.attempt(longer.with_arrays({CHUNK_STARTS: starts})).error:
        ctx.fail("a token was added to a full cache, and nothing was raised")
