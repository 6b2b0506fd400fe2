"""Kinds of steps that any layer may have: checks of arguments, lasting state, cuts in the gradient."""

from collections.abc import Collection, Iterable

from harness.grading.code.lines import operations as ops
from harness.grading.code.lines.steps import CodeStep, Steps, Trace, before, named

# The first that is not empty is shown whole or not at all. Each later one is added if there is room.
Suspects = list[Steps]
_MOVES = ops.BOOKKEEPING | ops.CONVERSIONS | ops.RESHAPES


def users(values: Steps, steps: Iterable[CodeStep]) -> Steps:
    """Those of `steps` that have one of `values` as an operand."""
    return {step for step in steps if not values.isdisjoint(step.operands)}


def computing(steps: Iterable[CodeStep]) -> Steps:
    """Without those that only pass a value on, change its shape, or test whether it was given."""
    kept = {step for step in steps if step.op not in _MOVES}
    return kept - {test for test in named(kept, ["<test>"]) if test.operands[0].name in ("is", "isnot")}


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


def looks_at(trace: Trace, name: str, queries: Collection[str]) -> Steps:
    """Where a test asks an input one of these queries. With no query, where it uses the input's numbers."""
    given = trace.after(trace.given(name), lambda step: step.op in _MOVES | ops.CASTS)
    tested, pending = set(), [*named(trace.steps, ["<test>"])]
    while pending:
        if (step := pending.pop()) not in tested:
            tested.add(step)
            pending += step.operands + step.looks_at
    if not queries:
        return users(given, tested - given) - trace.live
    return {step for step in tested if step.name in queries and not given.isdisjoint(step.looks_at)}


def checks_of(trace: Trace, name: str, queries: Collection[str], unless: str) -> Suspects:
    """The checks of an input, leaving out those of the input `unless`. If none asks these queries, any."""
    kinds = queries, ops.SHAPE_QUERIES | ops.TYPE_QUERIES, ()
    others = {(s.file, s.line) for s in looks_at(trace, unless, ops.QUERIES)} if name != unless else set()
    found = ({s for s in looks_at(trace, name, kind) if (s.file, s.line) not in others} for kind in kinds)
    looks = next(filter(None, found), set[CodeStep]())
    answers = set(looks)
    for step in trace.steps:
        # A size that is given a name goes on into the checks of the other inputs.
        is_kept = step.op in ("<alias>", "<call>") or step.name == "<item>"
        if not is_kept and not answers.isdisjoint(step.operands + step.looks_at):
            answers.add(step)
    tests = named(answers - trace.live, ["<test>"])
    refusing = {test for step in named(trace.steps, ["<raise>"]) for test in step.tests}
    bodies = {step for step in named(trace.steps, ["<body>"]) if step.tests[-1] in tests}
    idle = {step for step in bodies if step.tests[-1] not in refusing}
    helpers = {outer for step in looks for outer in step.context[1:] if outer.op == "<call>"}
    helpers -= {outer for step in trace.live for outer in step.context}
    # A cast may hide from a check the type that it asks for.
    casts = users(trace.given(name), named(trace.steps, ops.CASTS | ops.CONVERSIONS))
    joins = named(answers - trace.live, ["and", "or", "bitand", "bitor"])
    return [looks, idle, helpers, casts if queries == ops.TYPE_QUERIES else set(), joins, tests, bodies]


def writes_into(trace: Trace) -> Steps:
    """The steps that change an input of the call, or a view of it."""
    shared = set(trace.inputs.values())
    for step in trace.steps:
        sources = step.operands if step.op == "<either>" else step.operands[:1]
        if (step.in_place or step.op in ops.VIEWS) and not shared.isdisjoint(sources):
            shared.add(step)
    return {step for step in called(shared) if step.in_place}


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
