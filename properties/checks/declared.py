"""Checks that a binding asks for by one of its keys. Every family has them."""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from harness.calling.subject import Forward, Method, Refused
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation, without_nan
from harness.properties.inputs.recipe import SMALL, SMALL_SHAPES
from harness.spec import Case, rounded


@check(
    "optional",
    claim="A call without an optional argument runs, and gives what the formula gives without it.",
    why="Most callers pass no mask, and that path is easily never run.",
    hint="Use the argument only `if it is not None`, and keep the rest of the computation outside that `if`.",
    inputs=replace(SMALL, rows="padded", least={"S": 2}, gradients="also", scenarios=("None", "left out")),
    explained_by=("deterministic", "masked-weights", "formula", "gradients"),
    trials=12,
    asked_by="optional",
)
def optional(ctx: CheckContext, case: Case) -> None:
    passes = ctx.capabilities.demands.optional
    groups = dict.fromkeys([*((name,) for name in passes), tuple(passes)])
    tried = [
        (g, bare) for g in groups if g and (bare := _without(ctx, case, (n for a in g for n in passes[a])))
    ]
    if not tried:
        raise NotApplicable
    for group, bare in tried:
        request = Forward(absent=group, leave_out=case.scenario == "left out")
        when = f"with {' and '.join(group)} {'left out' if request.leave_out else 'set to None'}, "
        seen = ctx.attempt(bare, request)
        if seen.error:
            ctx.run(bare)  # if this fails too, it is not for lack of the argument
            raise Violation(seen.error.message, bare, error=seen.error, when=when, hint=optional.hint)
        if ctx.capabilities.has_truth:
            ctx.match_oracle(bare, seen.results, ctx.capabilities.result_keys(bare), when)
        else:
            ctx.compare.close(ctx.baseline(bare), without_nan(ctx.run(bare, request)), when)


def _without(ctx: CheckContext, case: Case, names: Iterable[str]) -> Case | None:
    """The case in which passing these arrays and options is the same as not passing them."""
    signature = ctx.signature
    for name in sorted(names, key=lambda name: signature.optional.get(name) in signature.optional):
        if name in signature.options:
            case = case.with_options(**{name: signature.options[name][0]})
        elif (array := case.arrays.get(name)) is None:
            continue
        elif stand_in := signature.optional.get(name):
            stand_in = stand_in if stand_in in case.arrays else signature.optional[stand_in] or stand_in
            for axis, other in zip(signature.axes(name), signature.axes(stand_in), strict=True):
                case = signature.take(case, axis, np.arange(case.sizes[other]) % case.sizes[axis])
            case = case.with_arrays({name: case.arrays[stand_in]}).forward_only()
        elif name in (*signature.inputs, *signature.drawn):
            case = case.without(name).forward_only()
        else:
            neutral = {"b": np.ones_like(array), "i": np.indices(array.shape)[-1]}  # masks; positions
            case = case.with_arrays({name: neutral.get(array.dtype.kind, np.zeros_like(array))})
            case = case.forward_only() if name in signature.parameters else case
    allowed = ctx.capabilities.resolve(case.sizes) == case.sizes
    return case if allowed and ctx.formula.is_ordinary(case, ctx.capabilities) else None


@check(
    "methods",
    claim="Each further method, called by itself, gives its step of the formula.",
    why="Other code calls it directly, and two mistakes can cancel out in the whole.",
    hint="Call that method on the smallest input, and compare its result's axes and numbers with these.",
    inputs=replace(SMALL, shapes=("different", *SMALL_SHAPES)),
    explained_by=("deterministic", "masked-weights", "formula"),
    trials=10,
    asked_by="methods",
)
def methods(ctx: CheckContext, case: Case) -> None:
    truth = ctx.expect.truth(case)
    for label, takes in ctx.capabilities.demands.methods.items():
        steps = {n: rounded(truth[n].value, case.dtype) for n in takes if n in truth and n not in case.arrays}
        given, when = case.with_arrays(steps), f"when `{label}` is called by itself, "
        seen = ctx.attempt(given, Method(label))
        if seen.error:
            raise Violation(seen.error.message, given, error=seen.error, when=when)
        ctx.compare.close({key: truth[key] for key in seen.results}, seen.results, when)


@check(
    "refuses",
    claim="Each input that the binding lists under `refuses` raises an exception.",
    why="Broadcasting and rounding turn a caller's mistake into a model that trains badly.",
    hint="Check the arguments before any arithmetic, and raise.",
    inputs=replace(SMALL, shapes=("different", "equal"), shrink="nothing"),
    trials=4,
    asked_by="refuses",
)
def refuses(ctx: CheckContext, case: Case) -> None:
    ctx.run(case)  # code that refuses everything has earned nothing
    for index, (what, exceptions) in enumerate(ctx.capabilities.demands.refusals):
        error = ctx.attempt(case, Refused(index)).error
        if error and error.kind == "binding":
            raise Violation(error.message, case, error=error)
        if not error or not set(exceptions) & set(error.types):
            outcome = f"raises {error.types[0]}" if error and error.types else "is accepted"
            wanted = " or ".join(exceptions) if exceptions != ("Exception",) else "an exception"
            sizes = ", ".join(f"{a}={n}" for a, n in case.sizes.items() if a in re.findall(r"\w+", what))
            message = f"{what} {outcome}, and should raise {wanted}" + f" (tried with {sizes})" * bool(sizes)
            raise Violation(message, replace(case, arrays={}))


DECLARED = (optional, methods, refuses)
