"""What serving asks of a kernel: a cache with stale slots, its update in place, and surplus queries."""

from dataclasses import replace

import numpy as np

from harness.calling.encodings.kv_cache import CACHED, layout_of
from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES
from harness.spec import QUERIES, SOURCE, Array, Case, Feature
from harness.spec.ragged import (
    APPEND,
    KV_CACHE,
    OFF,
    PACKED,
    STALE,
    TOGETHER,
    appended,
    is_set,
    token_constants,
    window_sides,
)

_STALE_CONTENTS = {
    "nan values": "NaN in the unused slots of the values",
    "nan keys": "NaN in the unused slots of the keys",
    "inf": "inf and huge numbers in the unused slots",
}


@check(
    "stale-slots",
    claim="What a cache's unused slots hold changes nothing, be it NaN or inf.",
    why="A cache is allocated empty and its pages are reused, and 0 times NaN is NaN.",
    hint="Do not load slots past a row's length, or replace them with zeros, in the keys and the values.",
    inputs=replace(
        SMALL,
        shapes=(*SMALL_SHAPES, "edges"),
        scenarios=tuple(_STALE_CONTENTS),
        options={KV_CACHE: OFF.__ne__},
    ),
    needs=(Feature.ORACLE,),
    explained_by=("deterministic", "formula"),
    trials=30,
    asked_by=KV_CACHE,
)
def stale_slots(ctx: CheckContext, case: Case) -> None:
    if not is_set(case, KV_CACHE):
        raise NotApplicable
    stale = case.with_options(**{STALE: case.scenario})
    ctx.match_oracle(case, ctx.run(stale), when=f"with {_STALE_CONTENTS[case.scenario]}, ")


@check(
    "cache-update",
    claim="A call writes its new keys and values after each row's cached ones, in place, and nothing else.",
    why="The next call reads them there, and the other slots may belong to other sequences.",
    hint="Write into the tensors that were passed, from slot cache_seqlens[b] on. Keys are stored rotated.",
    inputs=replace(SMALL, options={KV_CACHE: OFF.__ne__, APPEND: OFF.__ne__}),
    trials=30,
    asked_by=APPEND,
)
def cache_update(ctx: CheckContext, case: Case) -> None:
    if not appended(case):
        raise NotApplicable
    changed, layout = ctx.observe(case, Forward(watch=True)).changed, layout_of(case)
    for name in (name for name in CACHED if name in changed):
        due, held = changed[name]
        wrong, is_new = _slots_that_differ(due, held), np.zeros(due.shape[::2], bool)
        is_new[layout.new_places] = True
        if (strays := wrong & ~is_new).any():
            how, wrong = "was changed, though no new token belongs there", strays
        elif not _slots_that_differ(layout.cache(name), held)[wrong].any():
            how = "was not given its new token"
        elif np.array_equal(
            held.swapaxes(1, 2)[layout.new_places], np.concatenate(layout.new(name).swapaxes(1, 2))
        ):
            how = "holds its new token as it was before the rotation"
        else:
            how = "holds something else than its new token"
        row, slot = np.argwhere(wrong)[0]
        told = {n: np.asarray(v).tolist() for n, v in layout.variables.items() if not n.startswith("rotary")}
        given = ", ".join(f"{n}={v}" for n, v in told.items() if np.size(v) <= 12)
        message = f"{f'with {given}, ' * bool(given)}slot [{row}, {slot}] of the cached {name} {how}"
        expected, got = due[row, :, slot], held[row, :, slot]
        raise Violation(message, case, "that slot after the call", expected, got, symptom=f"{name} {how}")


def _slots_that_differ(cache: Array, other: Array) -> Array:
    differ: Array = (cache != other).any((1, 3))
    return differ


@check(
    "more-queries",
    claim="With more queries than keys, causal queries that stand before the first key give zeros.",
    why="That follows from aligning at the bottom right, and flash-attention promises it.",
    hint="Keep a row with nothing to read out of the softmax, and do not let the offset S - T wrap around.",
    inputs=replace(
        SMALL,
        shapes=(*SMALL_SHAPES, "edges"),
        least={QUERIES: 2},
        options={
            "causal": bool,
            "align": "bottom_right".__eq__,
            PACKED: TOGETHER.__ne__,
            APPEND: "each".__ne__,
            **dict.fromkeys(("window_left", "window_right"), lambda side: side in (None, -1)),
        },
    ),
    needs=(Feature.ORACLE,),
    explained_by=("deterministic", "formula"),
    trials=12,
    asked_by="more_queries",
)
def more_queries(ctx: CheckContext, case: Case) -> None:
    queries, source = case.sizes[QUERIES], case.sizes[SOURCE]
    if queries < 2 or window_sides(case) or case.options.get(KV_CACHE) == "whole paged":
        raise NotApplicable
    kept = min(source, 1 + case.seed % (queries - 1))
    case = ctx.signature.take(case, SOURCE, range(source - kept, source))
    if ctx.capabilities.resolve(case.sizes) != case.sizes or token_constants(case):
        raise NotApplicable
    ctx.match_oracle(case, ctx.run(case), when=f"with {queries} queries and at most {kept} keys, ")
