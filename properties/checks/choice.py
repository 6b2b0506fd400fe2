"""Checks of hard attention, whose code may draw its own random numbers."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward
from harness.properties.chance import too_few, too_many
from harness.properties.check import check
from harness.properties.checks import gradients as plain_gradients
from harness.properties.checks import values
from harness.properties.context import NO_SYMPTOM, CheckContext, Inconclusive, Skipped
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES
from harness.spec import BATCH, SOURCE, WEIGHTS, Array, Case, Feature, Results
from harness.spec.ball import RADII_ALLOWED
from harness.spec.families.hard_attention import INDEX

COPIES, CALLS = 2048, 300  # of one row: in one batch or, where the binding fixes B, one after another
_STANDARD_ERRORS = 7
_RARE = 1 / COPIES  # of the largest gradient: what one draw in all the copies adds to a mean


def _drawn(ctx: CheckContext, case: Case, seen: Results, among: Array | bool = True) -> Array | None:
    """The index that the results show, by the plainest of them."""
    if INDEX in seen:
        distance = np.abs(np.arange(case.sizes[SOURCE]) - seen[INDEX][..., None])
    elif WEIGHTS in seen:
        distance = np.abs(1 - 1.0 * seen[WEIGHTS])
    elif "context" in seen:
        read = case.arrays.get("values", case.arrays["keys"])
        distance = np.abs(seen["context"][:, :, None] - read[:, None]).sum(-1)
    elif "log_prob" in seen:
        distance = np.abs(np.exp(seen["log_prob"])[..., None] - ctx.expect.truth(case)["probabilities"].value)
    else:
        return None
    index: Array = np.where(among, np.nan_to_num(distance), np.inf).argmin(-1)
    return index


def _given_the_draw(ctx: CheckContext, case: Case) -> None:
    seen = ctx.observe(case, Forward(watch=bool(case.upstream)))
    if case.option("sample"):
        index = _drawn(ctx, case, seen.results, ctx.formula.readable(case))
        case = case if index is None else case.with_arrays({INDEX: index})
    ctx.match_oracle(case, seen.results, ctx.capabilities.gradient_keys(case) or None)
    ctx.compare.unchanged(seen)


# Simpler values could make two positions alike, and so hide which was drawn.
formula = replace(
    values.formula.drawing(shapes=(*SMALL_SHAPES, "wide", "edges", "batch"), shrink="sizes"),
    test=_given_the_draw,
    claim="Every output is that of one readable position: the likeliest, or with `sample` any.",
    trials=30,
)
gradients = replace(
    plain_gradients.gradients.drawing(shapes=SMALL_SHAPES, shrink="sizes"), test=_given_the_draw, trials=16
)


@check(
    "frequencies",
    claim="With `sample`, each position is drawn as often as its probability says.",
    why="REINFORCE's gradient is unbiased only for draws from the softmax itself.",
    hint="Draw each row by itself, from the softmax of the masked scores. Probabilities are not logits.",
    inputs=replace(
        SMALL, shapes=("different",), least={SOURCE: 4}, options={"sample": bool}, shrink="nothing"
    ),
    needs=(Feature.ORACLE,),
    explained_by=("formula",),
    trials=6,
)
def frequencies(ctx: CheckContext, case: Case) -> None:
    if not _is_random(ctx, case, "sample"):
        return
    batch = _copies(ctx, case)
    runs = [_drawn(ctx, each, ctx.run(each)) for each in ([batch] if batch else [case] * CALLS)]
    if not (drawn := [index if batch else index[:1] for index in runs if index is not None]):
        raise Skipped("no result shows which position was drawn")
    draws = np.concatenate(drawn)  # [draws, T]
    is_constant = bool((draws == draws[0]).all())
    counts = (draws[..., None] == np.arange(case.sizes[SOURCE])).sum(0)
    wanted, readable = ctx.expect.truth(case)["probabilities"].value[0], ctx.formula.readable(case)[0]
    if _fits(counts, wanted):
        return
    if is_constant and not batch and Feature.OWN_SEED in ctx.capabilities:
        raise Inconclusive("every call drew the same, as code with a fixed seed does")
    mistakes = {
        "always the likeliest position": wanted == wanted.max(-1, keepdims=True),
        "uniform": readable,
        "from the softmax of the probabilities": np.exp(wanted),
        "from the softmax of the probabilities, where readable": np.exp(wanted) * readable,
    }
    found = next((name for name, shares in mistakes.items() if _fits(counts, shares)), "")
    found = found or "the same in every row" * is_constant
    query, at = np.unravel_index(np.abs(counts / len(draws) - wanted).argmax(), counts.shape)
    message = (
        f"in {len(draws)} draws for the same row, query {query} chose position {at} {counts[query, at]} "
        f"times, and its probability is {wanted[query, at]:.3g}" + f". The draws are {found}" * bool(found)
    )
    ctx.fail(message, symptom=found or NO_SYMPTOM)


@check(
    "gumbel-gradients",
    claim="With `gumbel`, the gradients are on average those of the Gumbel-softmax.",
    why="They depend on noise that only the code has seen, so one call cannot be judged.",
    hint="Send the gradient through softmax((scores + noise) / temperature), with the noise that chose.",
    inputs=replace(
        frequencies.inputs,
        options=dict.fromkeys(("sample", "gumbel", "straight_through"), bool),
        gradients="yes",
    ),
    needs=(Feature.ORACLE, Feature.GRADIENTS),
    explained_by=("formula", "gradients", "frequencies"),
    trials=4,
)
def gumbel_gradients(ctx: CheckContext, case: Case) -> None:
    if not _is_random(ctx, case, "sample", "gumbel"):
        return
    if not (batch := _copies(ctx, case)):
        raise Skipped("the binding fixes B")
    # Only the weights and the context depend on the noise.
    batch = replace(
        batch, upstream={name: fed * (name in (WEIGHTS, "context")) for name, fed in batch.upstream.items()}
    )
    noise = np.random.RandomState(case.seed).gumbel(size=ctx.signature.shape("noise", batch.sizes))
    known = batch.with_arrays({"noise": batch.arrays.get("noise", 0) + noise}).with_options(sample=False)
    truth, seen = ctx.expect.truth(known), ctx.run(batch)
    for key in ctx.capabilities.gradient_keys(batch):
        wanted, got = truth[key].value, ctx.signature.filled(batch, key, seen).astype(np.float64)
        chance = _STANDARD_ERRORS * np.sqrt((wanted.var(0) + got.var(0)) / COPIES)
        allowed = chance + RADII_ALLOWED * np.median(truth[key].radius, 0) + _RARE * np.abs(wanted).max()
        if not (fits := np.abs(got.mean(0) - wanted.mean(0)) <= allowed).all():
            mine, theirs = (array.mean(0).flat[fits.argmin()] for array in (got, wanted))
            message = (
                f"over {COPIES} copies of a row, a gradient of {key.of} averages {mine:.3g}, not {theirs:.3g}"
            )
            ctx.fail(message, symptom=NO_SYMPTOM if got.any() else "no gradient")


def _copies(ctx: CheckContext, case: Case) -> Case | None:
    return ctx.formula.resized(case, ctx.capabilities, BATCH, [0] * COPIES)


def _is_random(ctx: CheckContext, case: Case, *options: str) -> bool:
    """Else one call is judged, so that a report does not advise turning off an option that the code needs."""
    if missing := [name for name in options if name not in case.options]:
        raise Skipped(f"`{missing[0]}` is off")
    if not (is_random := all(map(case.option, options))):
        _given_the_draw(ctx, _copies(ctx, case) or case)
    return is_random


def _fits(counts: Array, shares: Array) -> bool:
    tries, probabilities = int(counts[0].sum()), shares / shares.sum(-1, keepdims=True)
    pairs = zip(counts.ravel().tolist(), probabilities.ravel().tolist(), strict=True)
    return not any(too_few(count, tries, p) or too_many(count, tries, p) for count, p in pairs)
