"""Which steps compute each stage of additive attention, and where each of its pitfalls lies."""

import math
from collections.abc import Callable
from functools import cached_property

from harness.grading.code.lines import operations as ops
from harness.grading.code.lines.patterns import (
    called,
    checks_of,
    comparisons_of,
    computing,
    constants,
    gradient_cuts,
    lasting_state,
    shaping,
    tests_of,
    writes_into,
)
from harness.grading.code.lines.program import Program
from harness.grading.code.lines.sources import Unreadable
from harness.grading.code.lines.steps import CodeStep, Steps, Trace, before, named

# The first that is not empty is shown whole or not at all. Each later one is added if there is room.
Suspects = list[Steps]
MASK = "keep_mask"


class AdditiveLayer:
    """Parts are known by what flows into them: the scores begin where the query meets the keys."""

    def __init__(self, program: Program, message: str = "") -> None:
        self.program, self.message = program, message

    # The parts of forward

    @cached_property
    def forward(self) -> Trace:
        return self.program.main

    @cached_property
    def scoring(self) -> Trace:
        return self.program.method("scores", inputs=self.program.inputs_of("scores"))

    @cached_property
    def backward(self) -> Trace:
        return self.program.method("backward", inputs=("query", "keys", MASK, "d_context", "d_weights"))

    @cached_property
    def to_weights(self) -> Steps:
        if len(self.forward.result.parts) != 2:
            raise Unreadable
        return before([self.forward.result.parts[1]])

    @cached_property
    def after_scores(self) -> Steps:
        """The scores are finished with the last parameter, or with the method that gives them."""
        trace = self.forward
        return {s for s in trace.using("query") - before(_using_parameters(trace)) if not s.inside("scores")}

    @cached_property
    def of_mask(self) -> Steps:
        """What is made from the mask alone."""
        trace = self.forward
        masks = trace.using(MASK)
        lookalikes = {step for step in named(trace.steps, ops.LIKE) if masks.issuperset(step.looks_at)}
        return trace.after(masks | lookalikes) - trace.using("query", "keys", "proj")

    @cached_property
    def by_position(self) -> Steps:
        """Of those, what still tells one position from another."""
        return self.of_mask - self.forward.after(named(self.of_mask, ops.REDUCTIONS)) | (
            self.of_mask & self.forward.after(self.forward.given(MASK), lambda s: s.op not in ops.REDUCTIONS)
        )

    @cached_property
    def fills(self) -> Steps:
        """Where the mask is applied to scores or weights, even if the result is dropped."""
        scored = self.forward.using("query") - self.reading
        steps = {step for step in scored if not self.by_position.isdisjoint(step.operands)}
        return steps - named(steps, ops.BOOKKEEPING - {"<either>"})

    @cached_property
    def exponentials(self) -> Steps:
        return named(self.after_scores & self.to_weights, ops.EXPONENTIALS)

    @cached_property
    def normalising(self) -> Steps:
        return computing(self.after_scores & self.to_weights) - self.fills

    @cached_property
    def reading(self) -> Steps:
        return before([self.forward.result]) & self.forward.using("keys") - self.to_weights

    @cached_property
    def preparing_mask(self) -> Steps:
        return self.by_position & before(self.fills)

    # Stages

    def length_mask(self) -> Suspects:
        trace = self.program.function("length_mask")
        live = called(before([trace.result]))
        meeting = computing(live & trace.using("lengths")) - named(live, ops.CASTS)
        return [meeting, computing(live), shaping(live)]

    def parameters(self, prefix: str = "") -> Suspects:
        """Where they get their names: as attributes, or as the keys of a state dict."""
        trace = self.program.method("state_dict")
        names = {path.name.partition(".")[0] for path in self.program.spec.parameters.values()}
        if self.message.startswith("query_from"):
            return [{found} if (found := _member(trace.instance, "query_from")) else set()]
        texts = {step for step in trace.steps if isinstance(step.literal, str) and "." in step.literal}
        texts = {step for step in texts if step.literal.partition(".")[0] in ({prefix} if prefix else names)}
        made = trace.after(_parameters(trace))
        stores = named(made, ("<store>",))
        own = {
            step for step in stores if not prefix or prefix in (step.name, _held_as(step.looks_at[0], stores))
        }
        outer = {step for step in own if step.looks_at[0] is trace.instance}
        return [texts, outer] if texts else [outer, own, before(outer) & _parameters(trace)]

    def seeding(self) -> Suspects:
        trace = self.program.method()
        generators = named(trace.steps, ops.GENERATORS)
        given = trace.after(trace.given("rng"), lambda step: step.op in ops.BOOKKEEPING)
        tests = trace.after(
            step for step in trace.steps if step.name in ("is", "isnot") and given & {*step.looks_at}
        )
        return [generators | named(tests, ("<test>",)), _parameters(trace) - _zeros(trace)]

    def scores(self) -> Suspects:
        live = called(before([self.scoring.result]))
        return [computing(live), self._choosing_proj(self.scoring), shaping(live)]

    def masking(self) -> Suspects:
        core = self.fills | self.exponentials | computing(self.preparing_mask) - self._casts()
        return [
            core,
            named(self.normalising, ops.REDUCTIONS),
            self.normalising,
            self.preparing_mask - _passing(self.preparing_mask),
        ]

    def outputs(self) -> Suspects:
        """The scores and the weights of padding are right, which leaves most of forward."""
        return [computing(self.reading) | self.normalising | self.fills, shaping(self.reading)]

    def empty_row(self) -> Suspects:
        trace = self.forward
        by_row = named(self.of_mask | self.after_scores, ("any", "all", "count_nonzero")) | named(
            self.of_mask, ("sum",)
        )
        by_row &= before([trace.result])
        flags = trace.after(by_row, lambda step: step.op in ops.BOOKKEEPING or step in self.of_mask)
        uses = {step for step in self.normalising if not flags.isdisjoint(step.operands)}
        last = self.normalising & trace.after(self.exponentials)
        return [by_row | uses | last, self.normalising, self.fills]

    def gradients(self) -> Suspects:
        trace = self.forward
        cuts = gradient_cuts(trace, trace.using("query", "keys") | trace.after(_parameters(trace)))
        by_hand = {step for step in computing(trace.steps) if step.inside("backward")}
        return [by_hand | cuts if not self.backward.result.parts else computing(self._of_backward())]

    def precision(self) -> Suspects:
        live = called(before([self.forward.result])) - self.of_mask
        return [
            named(live, ops.NARROWINGS)
            | {s for s in live if s.op == "<library>" and s.name in ops.NARROWINGS}
        ]

    def large_scores(self) -> Suspects:
        """A clamp or an exponential anywhere will do, in a tanh that is written by hand too."""
        live = called(before([self.forward.result])) & self.forward.using("query")
        return [named(live, ops.EXPONENTIALS | ops.MAXIMA | {"clip", "clamp"}), self.fills, self.normalising]

    def edited_inputs(self) -> Suspects:
        written = writes_into(self.forward, *self.program.inputs_of(""))
        return [written or writes_into(self.backward, *self.backward.inputs)]

    def state(self) -> Suspects:
        kept = lasting_state(self.forward) or lasting_state(self.backward)
        noise = named(called(before([self.forward.result])), ops.NOISE)
        return [kept | noise, tests_of(kept)]

    def proj(self) -> Suspects:
        trace = self.forward
        own = called(trace.using("proj") - trace.using("query", "keys")) & before([trace.result])
        changes = computing(own) | writes_into(trace, "proj") | lasting_state(trace)
        is_dropped = trace.inputs["proj"] not in before([trace.result])
        calls = {step for step in named(trace.steps, ("<call>",)) if step.name == "scores"}
        return [changes | self._choosing_proj(trace) | (calls if is_dropped else set())]

    def validation(self, argument: str = "") -> Suspects:
        """The checks of the argument that the failure's message begins by naming."""
        words = self.message.partition(",")[0].replace("length ", "lengths ").split()
        known = {"mask": MASK, "d_query": "Dq", "d_key": "Dk", "d_attn": "A"}
        argument = argument or next(
            (known.get(w, w) for w in words if w in (*known, "query", "keys", "proj", "lengths")), ""
        )
        trace = self.program.function("length_mask") if argument == "lengths" else self.forward
        looks, helpers = checks_of(trace, argument)
        if argument not in self.program.contract.init:
            looks = called(looks)
        types = {step for step in looks if step.name in ops.TYPE_QUERIES}
        values = looks - named(looks, ("<query>",))
        if "float" in self.message:
            tests = comparisons_of(trace, types)
            return [types | tests, tests_of(tests)] if types else [looks, helpers]
        looks = (values if "length " in self.message else looks - values - types) or looks
        return [looks, helpers, comparisons_of(trace, looks)]

    # Pitfalls

    def mask_too_late(self) -> Suspects:
        late = self.fills & self.forward.after(self.exponentials)
        return [late | self.exponentials, self.fills]

    def finite_fill(self) -> Suspects:
        steps = self.fills | computing(self.preparing_mask)
        large = {step: {each for each in constants([step]) if _is_large(each)} for step in steps}
        return [{each for step, found in large.items() if found for each in (step, *found)} or self.fills]

    def softmax_axis(self) -> Suspects:
        return [named(self.normalising, ops.EXPONENTIALS - {"exp"} | ops.REDUCTIONS - {"any", "all"})]

    def mask_polarity(self) -> Suspects:
        early = self.fills - self.forward.after(self.exponentials)
        return [early | computing(self.preparing_mask) - self._casts(), self.fills, self._casts()]

    def mask_unused(self) -> Suspects:
        return [self.fills | self.exponentials]

    def inverted_integers(self) -> Suspects:
        held = {step for step in self.preparing_mask if step.op == "<alias>" or step.op in ops.CONVERSIONS}
        return [
            named(self.of_mask, ("invert", "bitwise_not")) & self.by_position,
            held,
            self.validation_of_type()[0],
        ]

    def validation_of_type(self) -> Suspects:
        return AdditiveLayer(self.program, "floats").validation(MASK)

    def repaired_nan(self) -> Suspects:
        return [named(self.forward.using("query"), ops.NAN_REPAIRS) | self.fills, self.exponentials]

    def unshifted(self) -> Suspects:
        return [self.exponentials]

    def missing_tanh(self) -> Suspects:
        trace = self.scoring
        between = trace.after(_mixing(trace)) & before(_using_parameters(trace) & trace.after(_mixing(trace)))
        dropped = named(trace.steps, ops.SQUASHES)
        return [_mixing(trace) | computing(between) | dropped, named(between, ("<alias>",))]

    def early_tanh(self) -> Suspects:
        trace = self.scoring
        of_keys = trace.using("keys") - trace.using("query")
        return [named(of_keys, ops.SQUASHES) or computing(of_keys)]

    def query_sign(self) -> Suspects:
        trace = self.scoring
        negations = named(before(_mixing(trace)) & trace.using("query"), ops.NEGATIONS)
        return [negations or _mixing(trace)]

    def key_projection(self) -> Suspects:
        trace = self.scoring
        of_keys = called(before([trace.result]) & trace.using("keys") - trace.using("query"))
        choices = {step for step in of_keys if step.origin is trace.inputs["keys"]} | computing(of_keys)
        return [choices | tests_of(choices) or _mixing(trace), self._choosing_proj(trace)]

    def detached_keys(self) -> Suspects:
        trace = self.forward
        of_keys = trace.using("keys") - trace.using("query")
        if gradient := self.backward.result.parts.get("keys"):
            others = before(step for key, step in self.backward.result.parts.items() if key != "keys")
            own = self._of_backward() & before([gradient]) - others
            return [computing(own) | {gradient}]
        uses = {
            step for step in computing(before([trace.result])) if step.operands and of_keys & {*step.operands}
        }
        return [gradient_cuts(trace, of_keys) or uses]

    def detached_proj(self) -> Suspects:
        trace = self.forward
        return [gradient_cuts(trace, trace.using("proj") - trace.using("query"))]

    def _choosing_proj(self, trace: Trace) -> Steps:
        calls = {step for step in named(trace.steps, ("<call>",)) if step.name == "project_keys"}
        of_keys = computing(trace.using("keys") - trace.using("query")) & before(_mixing(trace))
        return (calls or of_keys) | tests_of(calls or of_keys)

    def _casts(self) -> Steps:
        return named(self.preparing_mask, ops.CASTS)

    def _of_backward(self) -> Steps:
        return self.backward.using("d_context", "d_weights")


def _parameters(trace: Trace) -> Steps:
    return {step for step in named(trace.steps, ops.MAKERS) if step.inside("__init__")}


def _zeros(trace: Trace) -> Steps:
    return named(trace.steps, ("zeros",))


def _passing(steps: Steps) -> Steps:
    return named(steps, ops.BOOKKEEPING)


def _using_parameters(trace: Trace) -> Steps:
    of_inputs = trace.using("query", "keys", "proj")
    learnt = trace.after(_parameters(trace)) - of_inputs
    return {step for step in of_inputs if not learnt.isdisjoint(step.operands)}


def _mixing(trace: Trace) -> Steps:
    """Where the query meets the keys."""
    query, keys = trace.using("query"), trace.using("keys", "proj")
    return computing(trace.meetings(query, keys))


def _member(instance: CodeStep, name: str) -> CodeStep | None:
    return instance.parts.get(name) or instance.code.member(name)


def _held_as(owner: CodeStep, stores: Steps) -> str:
    """The attribute of the layer that `owner` is kept in."""
    is_it = (s for s in stores if s is owner.origin or s.operands[0].origin is owner.origin)
    return next((step.name for step in is_it), "")


def _is_large(step: CodeStep) -> bool:
    return step.op == "finfo" or 1 < abs(step.literal) < math.inf


Finder = Callable[[AdditiveLayer], Suspects]
_L = AdditiveLayer
BY_STAGE: dict[str, Finder] = {
    "length_mask": _L.length_mask,
    "parameters": _L.parameters,
    "seeding": _L.seeding,
    "scores": _L.scores,
    "masking": _L.masking,
    "outputs": _L.outputs,
    "empty row": _L.empty_row,
    "gradients": _L.gradients,
    "precision": _L.precision,
    "state": _L.state,
    "proj": _L.proj,
    "validation": _L.validation,
}
BY_CHECK: dict[str, Finder] = {
    "inputs-unmodified": _L.edited_inputs,
    "large-scores": _L.large_scores,
    "proj-gradients": _L.detached_proj,
}
BY_PITFALL: dict[str, Finder] = {
    "s01": _L.mask_too_late,
    "s02": _L.finite_fill,
    "s03": _L.softmax_axis,
    "s04": _L.detached_keys,
    "s05": _L.mask_polarity,
    "s06": _L.missing_tanh,
    "s07": _L.length_mask,
    "s08": _L.early_tanh,
    "empty-row-nan": _L.empty_row,
    "float-mask": _L.validation_of_type,
    "int-mask-inverted": _L.inverted_integers,
    "mask-broadcasts": lambda layer: layer.validation(MASK),
    "mask-edited": _L.edited_inputs,
    "mask-ignored": _L.mask_unused,
    "nan-to-num": _L.repaired_nan,
    "no-key-bias": lambda layer: layer.parameters("key"),
    "no-max-shift": _L.unshifted,
    "proj-detached": _L.detached_proj,
    "proj-ignored": _L.proj,
    "proj-skipped": _L.key_projection,
    "query-bias": lambda layer: layer.parameters("query"),
    "query-subtracted": _L.query_sign,
    "raw-keys": _L.key_projection,
    "renormalised": _L.mask_too_late,
    "rng-restarts": _L.seeding,
    "stale-proj": _L.state,
    "v-before-key": _L.parameters,
}
