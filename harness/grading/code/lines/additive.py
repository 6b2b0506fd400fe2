"""Where to look in an additive attention layer, for each stage, check and built-in pitfall."""

import math
import re
from collections.abc import Callable
from typing import TypeVar

from harness.grading.code.lines import operations as ops
from harness.grading.code.lines import patterns
from harness.grading.code.lines.additive_parts import (
    MASK,
    AdditiveLayer,
    mixing,
    of_keys,
    parameters,
    projecting,
    to_scores,
)
from harness.grading.code.lines.patterns import Suspects, called, computing, shaping, tests_of, users
from harness.grading.code.lines.steps import before, named

Finder = Callable[[AdditiveLayer], Suspects]
_F = TypeVar("_F", bound=Finder)
BY_STAGE: dict[str, Finder] = {}
BY_CHECK: dict[str, Finder] = {}
BY_PITFALL: dict[str, Finder] = {}
# As the messages of the check `validation` call them.
_ARGUMENTS = {"query": "query", "keys": "keys", "mask": MASK, "proj": "proj", "length": "lengths"}
_ARGUMENTS |= {"lengths": "lengths", "d_query": "Dq", "d_key": "Dk", "d_attn": "A"}


def _finds(*pitfalls: str, stage: str = "", check: str = "") -> Callable[[_F], _F]:
    def register(finder: _F) -> _F:
        for table, keys in (BY_PITFALL, pitfalls), (BY_STAGE, [stage]), (BY_CHECK, [check]):
            table.update({key: finder for key in keys if key})
        return finder

    return register


# The helper and the constructor


@_finds("s07", stage="length_mask")
def _length_mask(layer: AdditiveLayer) -> Suspects:
    trace = layer.program.function("length_mask")
    live = called(trace.live)
    return [computing(live & trace.using("lengths")) - named(live, ops.CASTS), computing(live), shaping(live)]


@_finds("v-before-key", stage="parameters")
def _parameters(layer: AdditiveLayer, *names: str) -> Suspects:
    """Where they get their names: as attributes, or as the keys of a state dict."""
    trace = layer.program.method("state_dict")
    if layer.message.startswith("query_from"):
        return [{step for step in trace.steps if step.name == "query_from"}]
    wanted = names or {path.name.partition(".")[0] for path in layer.program.spec.parameters.values()}
    prefixes = tuple(f"{name}." for name in wanted)
    texts = {step for step in trace.steps if str(step.literal).startswith(prefixes)}
    stores = named(trace.after(parameters(trace)), ["<store>"])
    own = {s for s in stores if s.looks_at == (trace.instance,) and (not names or s.name in names)}
    held = {each.origin for step in own for each in (step, *step.operands)}
    inner = {step for step in stores if held.issuperset(owner.origin for owner in step.looks_at)}
    made = before(own) & parameters(trace)
    return [texts] if texts else [own, inner, made, patterns.constants(made)]


_finds("no-key-bias")(lambda layer: _parameters(layer, "key"))
_finds("query-bias")(lambda layer: _parameters(layer, "query"))


@_finds("rng-restarts", stage="seeding")
def _seeding(layer: AdditiveLayer) -> Suspects:
    trace = layer.program.method()
    given = trace.after(trace.given("rng"), lambda step: step.op in ops.BOOKKEEPING)
    asked = {step for step in named(trace.steps, ["<query>"]) if not given.isdisjoint(step.looks_at)}
    draws = parameters(trace) - named(trace.steps, ["zeros"])
    generators = named(trace.steps, ops.GENERATORS)
    return [generators | tests_of(generators) | asked, draws, users(given, trace.steps)]


# The scores


@_finds(stage="scores")
def _scores(layer: AdditiveLayer) -> Suspects:
    trace = layer.scoring
    live = called(trace.live & to_scores(trace))
    # The check tries project_keys first, and its message begins with the result that is wrong.
    projected = {step for step in live if step.inside("project_keys")}
    if layer.message.startswith("proj["):
        live = projected
    elif layer.message.startswith("scores["):
        live -= projected
    return [computing(live), shaping(live & trace.using("query", "keys"))]


@_finds("s06")
def _missing_tanh(layer: AdditiveLayer) -> Suspects:
    trace = layer.scoring
    hidden = trace.after(mixing(trace)) & to_scores(trace)
    return [mixing(trace) | named(called(trace.steps), ops.SQUASHES), computing(hidden), hidden]


@_finds("s08")
def _early_tanh(layer: AdditiveLayer) -> Suspects:
    keys = of_keys(layer.scoring)
    return [named(keys, ops.SQUASHES) or computing(keys & before(mixing(layer.scoring)))]


@_finds("query-subtracted")
def _query_sign(layer: AdditiveLayer) -> Suspects:
    trace = layer.scoring
    query = before(mixing(trace)) & trace.using("query")
    return [named(query, ops.NEGATIONS) or computing(query)]


@_finds("raw-keys", "proj-skipped")
def _unprojected_keys(layer: AdditiveLayer) -> Suspects:
    trace = layer.scoring
    keys = called(of_keys(trace) & before(mixing(trace)))
    raw = keys - trace.after(parameters(trace))
    chosen = named(raw, ["<alias>"])
    return [chosen | tests_of(chosen) or mixing(trace), computing(keys), projecting(trace)]


# The mask and the softmax


@_finds(stage="masking")
def _masking(layer: AdditiveLayer) -> Suspects:
    prepared = computing(layer.preparing_mask)
    core = layer.fills | layer.exponentials | (prepared - named(prepared, ops.CASTS))
    sums = named(layer.normalising, ops.REDUCTIONS)
    return [core, sums, layer.normalising, prepared, shaping(layer.preparing_mask)]


@_finds("s01", "renormalised")
def _mask_too_late(layer: AdditiveLayer) -> Suspects:
    late = layer.fills & layer.forward.after(layer.exponentials)
    return [late | layer.exponentials, layer.fills]


@_finds("s02")
def _finite_fill(layer: AdditiveLayer) -> Suspects:
    found = set()
    for step in layer.fills | layer.preparing_mask:
        large = {n for n in patterns.constants([step]) if n.op == "finfo" or 1 < abs(n.literal) < math.inf}
        found |= {step, *large} if large and computing([step]) else set()
    return [found or layer.fills]


@_finds("s03")
def _softmax_axis(layer: AdditiveLayer) -> Suspects:
    sums = named(layer.normalising, (ops.EXPONENTIALS | ops.REDUCTIONS) - {"exp", "any", "all"})
    return [sums, named(layer.after_scores & layer.to_weights, ops.TRANSPOSES)]


@_finds("s05")
def _mask_polarity(layer: AdditiveLayer) -> Suspects:
    prepared, early = computing(layer.preparing_mask), layer.fills - layer.forward.after(layer.exponentials)
    return [early | (prepared - named(prepared, ops.CASTS)), layer.fills]


@_finds("mask-ignored")
def _mask_unused(layer: AdditiveLayer) -> Suspects:
    return [layer.fills | layer.exponentials, computing(layer.preparing_mask)]


@_finds("int-mask-inverted", check="unusual-input")
def _integer_mask(layer: AdditiveLayer) -> Suspects:
    if layer.message.startswith(("with S", "boolean lengths")):
        return []
    held = named(layer.preparing_mask, ops.CONVERSIONS | ops.CASTS | {"<alias>"})
    inverted = named(layer.by_position, ["invert", "bitwise_not"]) or computing(layer.preparing_mask)
    return [inverted or layer.fills, held, patterns.looks_at(layer.forward, MASK, ops.TYPE_QUERIES)]


@_finds("empty-row-nan", stage="empty row")
def _empty_row(layer: AdditiveLayer) -> Suspects:
    """The flags of empty rows and their uses, and what follows the exponential."""
    trace = layer.forward
    flags = named(layer.after_scores, ["any", "all"]) | named(layer.of_mask, ops.REDUCTIONS)
    held = trace.after(flags, lambda step: step.op in ops.BOOKKEEPING or step in layer.of_mask)
    last = layer.normalising & trace.after(layer.exponentials)
    return [(flags & trace.live) | users(held, layer.normalising) | last, layer.normalising, layer.fills]


@_finds("nan-to-num")
def _repaired_nan(layer: AdditiveLayer) -> Suspects:
    repairs = named(layer.forward.after(layer.exponentials), ops.NAN_REPAIRS)
    return [repairs | layer.fills, layer.exponentials]


@_finds("no-max-shift")
def _unshifted(layer: AdditiveLayer) -> Suspects:
    return [layer.exponentials, {each for step in layer.exponentials for each in step.operands[:1]}]


@_finds(check="large-scores")
def _large_scores(layer: AdditiveLayer) -> Suspects:
    """A limit or an exponential anywhere will do, in a tanh that is written by hand too."""
    scored = layer.forward.live & layer.forward.using("query")
    return [named(scored, ops.EXPONENTIALS | ops.MAXIMA | ops.LIMITS), layer.fills, layer.normalising]


# The call as a whole


@_finds(stage="outputs")
def _outputs(layer: AdditiveLayer) -> Suspects:
    """The scores passed their own check, which leaves the rest of forward."""
    own = {step for step in called(layer.forward.live) if not step.inside("scores")}
    return [computing(own - layer.of_mask), {layer.forward.result.origin}, shaping(layer.reading)]


@_finds(stage="precision")
def _narrowed(layer: AdditiveLayer) -> Suspects:
    live = called(layer.forward.live) - layer.of_mask
    return [{step for step in live if step.name.lower() in ops.NARROWINGS}]


@_finds(stage="gradients")
def _gradients(layer: AdditiveLayer) -> Suspects:
    trace = layer.forward
    if layer.backward.result.parts:
        return [computing(layer.backward.using("d_context", "d_weights"))]
    cuts = patterns.gradient_cuts(trace, trace.using("query", "keys") | trace.after(parameters(trace)))
    return [cuts | {step for step in computing(trace.steps) if step.inside("backward")}]


@_finds("s04")
def _detached_keys(layer: AdditiveLayer) -> Suspects:
    gradients = {name: step.latest for name, step in layer.backward.result.parts.items()}
    if keys := gradients.pop("keys", None):
        own = before([keys]) - before(gradients.values())
        return [computing(own & layer.backward.using("d_context", "d_weights")) | {keys}]
    trace = layer.forward
    return [patterns.gradient_cuts(trace, of_keys(trace)) or users(of_keys(trace), computing(trace.live))]


@_finds("mask-edited", check="inputs-unmodified")
def _edited_inputs(layer: AdditiveLayer) -> Suspects:
    return [patterns.writes_into(layer.forward) or patterns.writes_into(layer.backward)]


@_finds(stage="state")
def _state(layer: AdditiveLayer) -> Suspects:
    kept = patterns.lasting_state(layer.forward) or patterns.lasting_state(layer.backward)
    return [kept | named(called(layer.forward.live), ops.NOISE), tests_of(kept)]


@_finds("stale-proj")
def _stale_projection(layer: AdditiveLayer) -> Suspects:
    kept = patterns.lasting_state(layer.forward) - layer.forward.using("query")
    return [kept, tests_of(kept)]


@_finds("proj-ignored", stage="proj")
def _proj(layer: AdditiveLayer) -> Suspects:
    trace, passed = layer.forward, layer.forward.using("proj")
    own = called(passed - trace.using("query", "keys")) & trace.live
    changes = computing(own) | ((patterns.writes_into(trace) | patterns.lasting_state(trace)) & passed)
    calls = {outer for step in projecting(trace) for outer in step.context if outer.op == "<call>"}
    dropping = {call for call in calls if passed.isdisjoint(call.looks_at)}
    return [changes | projecting(trace) | tests_of(projecting(trace)) | dropping]


@_finds("proj-detached", check="proj-gradients")
def _detached_proj(layer: AdditiveLayer) -> Suspects:
    trace = layer.forward
    return [patterns.gradient_cuts(trace, trace.using("proj") - trace.using("query"))]


@_finds(stage="validation")
def _validation(layer: AdditiveLayer, message: str = "") -> Suspects:
    """The message begins with the bad argument that was not refused."""
    words = re.findall(r"\w+", (message or layer.message).partition(" and should")[0])
    argument = next((_ARGUMENTS[word] for word in words if word in _ARGUMENTS), "")
    trace = layer.program.function("length_mask") if argument == "lengths" else layer.forward
    aspect = ops.TYPE_QUERIES if "floats" in words else () if "length" in words else ops.SHAPE_QUERIES
    return patterns.checks_of(trace, argument, aspect, unless="proj")


_finds("float-mask")(lambda layer: _validation(layer, "a mask of floats"))
_finds("mask-broadcasts")(lambda layer: _validation(layer, "a mask with one row"))
