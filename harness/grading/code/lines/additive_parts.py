"""The parts of an additive attention layer, known by what flows into them."""

from functools import cached_property

from harness.grading.code.lines import operations as ops
from harness.grading.code.lines.patterns import computing, users
from harness.grading.code.lines.program import Program
from harness.grading.code.lines.sources import Unreadable
from harness.grading.code.lines.steps import Steps, Trace, before, named
from harness.reports.model import CheckResult

MASK = "keep_mask"


class AdditiveLayer:
    """One version of the code, with a check that it failed."""

    def __init__(self, program: Program, check: CheckResult) -> None:
        self.program, self.check, self.message = program, check.id, check.message

    @cached_property
    def forward(self) -> Trace:
        return self.program.method("__call__", "forward", inputs=self.program.inputs_of(""))

    @cached_property
    def backward(self) -> Trace:
        return self.program.method("backward", inputs=("query", "keys", MASK, "d_context", "d_weights"))

    @cached_property
    def scoring(self) -> Trace:
        """The call in which the scores went wrong: forward may have a copy of its own."""
        if self.check != "scores":
            return self.forward
        return self.program.method("scores", inputs=self.program.inputs_of("scores"))

    @cached_property
    def to_weights(self) -> Steps:
        if not (weights := self.forward.result.parts.get(1)):
            raise Unreadable
        return before([weights])

    @cached_property
    def after_scores(self) -> Steps:
        return self.forward.using("query") - to_scores(self.forward)

    @cached_property
    def of_mask(self) -> Steps:
        """What is made from the mask alone."""
        trace, masks = self.forward, self.forward.using(MASK)
        lookalikes = {step for step in named(trace.steps, ops.LIKE) if masks.issuperset(step.looks_at)}
        return trace.after(masks | lookalikes) - trace.using("query", "keys", "proj")

    @cached_property
    def by_position(self) -> Steps:
        """Of those, what tells one position from another, and not only one row."""
        by_row = self.forward.after(named(self.of_mask, ops.REDUCTIONS))
        unreduced = self.forward.after(self.of_mask - by_row, lambda step: step.op not in ops.REDUCTIONS)
        return self.of_mask & unreduced

    @cached_property
    def fills(self) -> Steps:
        """Where the mask is applied to scores or weights, even if the result is dropped."""
        scored = self.forward.using("query") - self.reading
        passing = named(scored, ops.BOOKKEEPING)
        return users(self.by_position, scored - passing) | users(named(self.by_position, ["<test>"]), passing)

    @cached_property
    def preparing_mask(self) -> Steps:
        return self.by_position & before(self.fills)

    @cached_property
    def normalising(self) -> Steps:
        return computing(self.after_scores & self.to_weights) - self.fills

    @cached_property
    def exponentials(self) -> Steps:
        return named(self.after_scores & self.to_weights, ops.EXPONENTIALS)

    @cached_property
    def reading(self) -> Steps:
        return (self.forward.live & self.forward.using("keys")) - self.to_weights


def parameters(trace: Trace) -> Steps:
    """Where arrays or layers are made from the constructor's sizes."""
    return {step for step in named(trace.using("Dq", "Dk", "A"), ops.MAKERS) if step.inside("__init__")}


def to_scores(trace: Trace) -> Steps:
    """The scores are finished with the last parameter, or with the method that gives them."""
    of_inputs = trace.using("query", "keys", "proj")
    weighted = users(trace.after(parameters(trace)) - of_inputs, of_inputs)
    return before(weighted) | {step for step in trace.steps if step.inside("scores")}


def of_keys(trace: Trace) -> Steps:
    return trace.using("keys") - trace.using("query")


def mixing(trace: Trace) -> Steps:
    """Where the query first meets the keys."""
    both = trace.using("query") & trace.using("keys", "proj")
    computed = computing(both)
    return computed - users(trace.after(computed), computed)


def projecting(trace: Trace) -> Steps:
    """Where it is decided to project the keys: the calls of project_keys, or else its work."""
    calls = {step for step in named(trace.steps, ["<call>"]) if step.name == "project_keys"}
    return calls or computing(of_keys(trace)) & before(mixing(trace))
