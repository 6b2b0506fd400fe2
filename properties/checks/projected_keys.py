"""The scores, and the key projection that a decoder computes once and passes at every step."""

from dataclasses import replace

import numpy as np

from harness.properties.check import law
from harness.properties.context import Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.spec.case import Case, Mode
from harness.spec.precision import rounded

_WITH_PROJ = Mode(action="forward-with-proj")


@law(
    "scores",
    claim="project_keys gives U k + b, and scores gives v . tanh(W q + U k + b), not masked.",
    why="The decoder caches the first, and later chapters reuse the second.",
    hint="Compare each step with v . tanh(W q + U k + b): one tanh, one bias, and no scaling.",
    needs=("course",),
    rests_on=("parameters",),
    trials=33,
)
def scores(trial: Trial, case: Case) -> None:
    case = replace(case, arrays={name: array for name, array in case.arrays.items() if name != "mask"})
    for action, name in (("project_keys", "proj"), ("scores", "scores")):
        trial.match_oracle(case, trial.run(case, Mode(action=action)), [name])


@law(
    "proj-equality",
    claim="Passing project_keys(keys) as proj gives exactly what recomputing it gives.",
    why="The decoder passes it at every step.",
    hint="Compute a missing proj with project_keys, and from there on use one path.",
    needs=("course",),
    after=("deterministic", "formula"),
    rests_on=("shapes", "scores"),
    trials=22,
)
def proj_equality(trial: Trial, case: Case) -> None:
    first, second = (trial.without_nan(trial.run(case, mode)) for mode in (Mode(), _WITH_PROJ))
    trial.same(case, first, second, "with proj passed, ")


@law(
    "proj-used",
    claim="A passed proj is what gets scored, is left as it was, and is not remembered.",
    why="Code that projects again is right and slow. Code that writes into proj breaks the second step.",
    hint="Project the keys only when proj is None, hand proj on to scores, and add the query out of place.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",), least={"S": 2}),
    needs=("course",),
    after=("formula", "proj-equality", "inputs-unmodified", "no-stale-state"),
    trials=8,
)
def proj_used(trial: Trial, case: Case) -> None:
    other_keys = 1 - case.arrays["keys"]
    proj = rounded(np.einsum("bsk,ak->bsa", other_keys, case.arrays["U"]) + case.arrays["b"], case.dtype)
    passed, when = case.with_arrays({"proj": proj}), "given the projection of other keys, "
    seen = trial.observe(passed, Mode(watch=True))
    trial.unchanged(seen)
    trial.match_oracle(passed, seen.arrays, trial.profile.outputs, when)
    again = trial.run(case, Mode(reuse=True))
    trial.match_oracle(case, again, trial.profile.outputs, "after a call that was given a proj, ")
    trial.match_oracle(passed, trial.run(passed, Mode(action="scores")), ["scores"], when)


@law(
    "proj-gradients",
    claim="Gradients flow through a passed proj to U, b and the keys.",
    why="On the decoder's path that is the only way in which U and b learn.",
    hint="Use proj as it is given, without detach(), .data or a new Tensor.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",), gradients="yes", least={"S": 2}),
    needs=("course", "autograd"),
    after=("gradients", "proj-equality"),
    trials=16,
)
def proj_gradients(trial: Trial, case: Case) -> None:
    trial.match_oracle(case, trial.run(case, _WITH_PROJ), trial.gradient_names(case), "with proj passed, ")
