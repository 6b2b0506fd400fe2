"""The scores, and the key projection that a decoder computes once and passes at every step."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import ONE_CALL, Forward, ForwardAfter, Method
from harness.properties.checks.contract import contract_check
from harness.properties.context import CheckContext, without_nan
from harness.properties.inputs.recipe import SMALL
from harness.spec import MASK, Case, Feature, rounded

_WITH_PROJ = ForwardAfter(method="project_keys")


@contract_check(
    "scores",
    claim="project_keys gives U k + b, and scores gives v . tanh(W q + U k + b), not masked.",
    why="The decoder caches the first, and other attention layers reuse the second.",
    hint="Compare each step with v . tanh(W q + U k + b): one tanh, one bias, and no scaling.",
    needs_to_run=("parameters",),
    trials=33,
)
def scores(ctx: CheckContext, case: Case) -> None:
    case = case.without(MASK)
    for method, name in (("project_keys", "proj"), ("scores", "scores")):
        ctx.match_oracle(case, ctx.run(case, Method(method)), [name])


@contract_check(
    "proj-equality",
    claim="Passing project_keys(keys) as proj gives exactly what recomputing it gives.",
    why="The decoder passes it at every step.",
    hint="Compute a missing proj with project_keys, and from there on use one path.",
    explained_by=("deterministic", "formula"),
    needs_to_run=("shapes", "scores"),
    trials=22,
)
def proj_equality(ctx: CheckContext, case: Case) -> None:
    first, second = (without_nan(ctx.run(case, request)) for request in (ONE_CALL, _WITH_PROJ))
    ctx.same(case, first, second, "with proj passed, ")


@contract_check(
    "proj-used",
    claim="A passed proj is what gets scored, is left as it was, and is not remembered.",
    why="Code that projects again is right and slow. Code that writes into proj breaks the second step.",
    hint="Project the keys only when proj is None, hand proj on to scores, and add the query out of place.",
    inputs=replace(SMALL, least={"S": 2}),
    explained_by=("formula", "proj-equality", "inputs-unmodified", "no-stale-state"),
    trials=8,
)
def proj_used(ctx: CheckContext, case: Case) -> None:
    other_keys = 1 - case.arrays["keys"]
    projected = np.einsum("bsk,ak->bsa", other_keys, case.arrays["U"])
    proj = rounded(projected + case.arrays.get("b", 0), case.dtype)
    passed, when = case.with_arrays({"proj": proj}), "given the projection of other keys, "
    seen = ctx.observe(passed, Forward(watch=True))
    ctx.compare.unchanged(seen)
    ctx.match_oracle(passed, seen.results, when=when)
    again = ctx.run(case, Forward(reuse=True))
    ctx.match_oracle(case, again, when="after a call that was given a proj, ")
    ctx.match_oracle(passed, ctx.run(passed, Method("scores")), ["scores"], when)


@contract_check(
    "proj-gradients",
    claim="Gradients flow through a passed proj to U, b and the keys.",
    why="On the decoder's path that is the only way in which U and b learn.",
    hint="Use proj as it is given, without detach(), .data or a new Tensor.",
    inputs=replace(SMALL, gradients="yes", least={"S": 2}),
    needs=(Feature.CONTRACT, Feature.AUTOGRAD),
    explained_by=("gradients", "proj-equality"),
    trials=16,
)
def proj_gradients(ctx: CheckContext, case: Case) -> None:
    seen = ctx.run(case, _WITH_PROJ)
    ctx.match_oracle(case, seen, ctx.capabilities.gradient_keys(case), "with proj passed, ")
