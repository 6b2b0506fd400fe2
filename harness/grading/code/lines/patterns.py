"""Kinds of steps that any layer may have: checks of arguments, lasting state, cuts in the gradient."""

from collections.abc import Iterable

from harness.grading.code.lines import operations as ops
from harness.grading.code.lines.steps import CodeStep, Steps, Trace, before, named

_MOVES = ops.BOOKKEEPING | ops.CONVERSIONS | ops.RESHAPES


def computing(steps: Iterable[CodeStep]) -> Steps:
    """Without those that only pass a value on, or change its shape."""
    return {step for step in steps if step.op not in _MOVES and step.op not in ("<store>", "<instance>")}


def shaping(steps: Iterable[CodeStep]) -> Steps:
    return named(steps, ops.CONVERSIONS | ops.RESHAPES)


def called(steps: Iterable[CodeStep]) -> Steps:
    """Without those of the constructor and of the module's top level."""
    return {step for step in steps if step.context and not step.inside("__init__")}


def constants(steps: Iterable[CodeStep]) -> Steps:
    """The numbers that these steps are given, wherever they are written."""
    found = set()
    for operand in {operand for step in steps for operand in step.operands}:
        if not named(sources := before([operand]), ("<input>",)):
            found |= {
                each for each in named(sources, ("<literal>",)) if isinstance(each.literal, int | float)
            }
            found |= named(sources, ("finfo",))
    return found


def tests_of(steps: Iterable[CodeStep]) -> Steps:
    """The innermost test that each runs under."""
    return {test for step in steps for test in step.tests[-1:]}


def checks_of(trace: Trace, *names: str) -> tuple[Steps, Steps]:
    """Where these inputs are looked at for a test, and the calls that hand them to a checking helper."""
    given = trace.after(trace.given(*names), lambda step: step.op in _MOVES | ops.CASTS)
    live, tested = before([trace.result]), set[CodeStep]()
    pending = [*named(trace.steps, ("<test>",))]
    while pending:
        if (step := pending.pop()) not in tested:
            tested.add(step)
            pending += step.operands + step.looks_at
    looks = {step for step in tested - given if not given.isdisjoint(step.operands + step.looks_at)}
    looks = {step for step in looks if step.name not in ("is", "isnot") and step not in live}
    helpers = {outer for step in looks | named(tested, ("<test>",)) for outer in step.context[1:]}
    helpers -= {outer for step in live for outer in step.context}
    return looks, {call for call in named(helpers, ("<call>",)) if not given.isdisjoint(call.looks_at)}


def comparisons_of(trace: Trace, looks: Steps) -> Steps:
    """The tests and comparisons that these looks at an input lead to, where they are kept for later."""
    found = set(looks)
    for step in trace.steps:
        if step.op in ops.BOOKKEEPING and not found.isdisjoint(step.operands + step.looks_at):
            found.add(step)
    uses = {step for step in trace.steps if not found.isdisjoint(step.operands)}
    return named(uses, ops.COMPARISONS | {"<test>"})


def writes_into(trace: Trace, *names: str) -> Steps:
    """The steps that change one of these inputs, or a view of it."""
    shared = trace.given(*names)
    for step in trace.steps:
        if not shared.isdisjoint(step.operands if step.op == "<either>" else step.operands[:1]) and (
            step.in_place or step.op in ops.VIEWS
        ):
            shared.add(step)
    return {step for step in shared if step.in_place}


def lasting_state(trace: Trace) -> Steps:
    """What a call leaves behind for the next one."""
    during = called(trace.steps)
    lasting = {trace.instance} | set(trace.steps) - during - named(trace.steps, ("<input>", "<literal>"))
    for step in trace.steps:
        if step.op in ops.VIEWS | {"__dict__", "vars"} and not lasting.isdisjoint(step.operands[:1]):
            lasting.add(step)
    stores = {step for step in named(during, ("<store>",)) if lasting.issuperset(step.looks_at)}
    writes = {step for step in during if step.in_place and step.operands[0] in lasting}
    caches = {outer for step in during for outer in step.context if outer.name in ops.CACHES}
    return stores | writes | caches


def gradient_cuts(trace: Trace, carrying: Steps) -> Steps:
    """Where the gradient of a value among `carrying` is lost on its way back from the result.

    A softmax's maximum, a comparison and a hand-written backward pass need none.
    """
    no_gradient = ops.MAXIMA | ops.COMPARISONS | ops.NAN_REPAIRS - {"nan_to_num"} | {"<test>"}
    live = before([trace.result], lambda step: step.op not in no_gradient)
    live = {step for step in called(live & carrying) if step.op not in no_gradient}
    modes = {outer for step in live for outer in step.context if outer.name in ops.GRADIENT_MODES}
    return modes | named(live, ops.GRADIENT_CUTS)
