"""The code runs, and computes the formula."""

import numpy as np

from harness.properties.check import law
from harness.properties.checks.masking import rows_sum_to_one
from harness.properties.context import Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.properties.violation import NotApplicable
from harness.spec.case import Case, Mode
from harness.spec.precision import Array
from harness.spec.signature import MASK, PAIR_MASK, QUERIES, SOURCE, WEIGHTS

UNMAPPED_SCALE = 30.0  # of drawn parameters, to make scores extreme


@law(
    "shapes",
    claim="The call runs and returns arrays of the right shapes, also when an axis has size 1.",
    why="The last batch of an epoch and the first step of decoding have axes of size 1.",
    hint="Name the axis in each squeeze, and check the order of the results.",
    draw=Draw(shapes=("different", "ones", "equal", "ones"), regimes=("unit",)),
    rests_on=("parameters",),
    trials=24,
)
def shapes(trial: Trial, case: Case) -> None:
    trial.run(case)


@law(
    "formula",
    claim="Every output equals the float64 formula, within rounding.",
    why="This is the specification. Wrong attention usually still trains, only worse.",
    hint="Work the smallest input by hand, and print each step of the code beside it.",
    needs=("mapped",),
    after=("deterministic", "masked-weights"),
    rests_on=("shapes",),
    trials=154,
)
def formula(trial: Trial, case: Case) -> None:
    trial.match_oracle(case, trial.run(case), trial.profile.outputs)


@law(
    "large-scores",
    claim="Scores in the hundreds, of either sign, still give the right weights and finite gradients.",
    why="Scores grow in training. exp overflows at 89 in float32, and a whole row can underflow.",
    hint="Mask first, then subtract each row's own largest real score before exp.",
    draw=Draw(
        shapes=(*SMALL_SHAPES, "different"), regimes=("sharp", "offset"), gradients="also", least={"S": 2}
    ),
    after=("formula", "masked-weights", "deterministic"),
    trials=60,
    fuzzing="hazard",
)
def large_scores(trial: Trial, case: Case) -> None:
    seen = trial.run(case, Mode(parameter_scale=UNMAPPED_SCALE))
    if "mapped" in trial.profile:
        trial.match_oracle(case, seen, trial.profile.outputs)
    elif WEIGHTS in seen:
        rows_sum_to_one(trial, case, seen[WEIGHTS], UNMAPPED_SCALE * 30)
    trial.finite(seen)


@law(
    "query-dependence",
    claim="Another query gives other outputs.",
    why="Without a nonlinearity the query adds the same to every score, and the softmax removes it.",
    hint="Check that the query reaches the scores, and that the activation comes after it is added.",
    draw=Draw(shapes=("different",), regimes=("unit",), least={"S": 5, "A": 5}, shrink="nothing"),
    after=("formula", "masked-weights"),
    rests_on=("shapes",),
    trials=6,
    grading="off",
)
def query_dependence(trial: Trial, case: Case) -> None:
    case = case.with_arrays({n: np.ones_like(a) for n, a in case.arrays.items() if a.dtype == bool})
    if trial.theory.readable(case).sum(-1).max() < 2:
        raise NotApplicable
    name = trial.profile.outputs[0]
    first = trial.run(case)[name]
    random = np.random.RandomState(case.seed)
    for _ in range(16):
        query = random.randint(-8, 9, case.arrays["query"].shape) / 4
        if not (np.abs(trial.run(case.with_arrays({"query": query}))[name] - first) < 1e-5).all():
            return
    trial.fail(f"{name} is the same for 17 different queries", name, got=first)


@law(
    "source-dependence",
    claim="What another readable position holds changes a query's output.",
    why="It needs no parameter map, and code in which positions never mix obeys every other law.",
    hint="Check that the softmax and the read run along the source, and that each argument is used.",
    draw=Draw(shapes=("different",), regimes=("unit",), least={"S": 4, "D": 4, "E": 4}, shrink="nothing"),
    after=("formula", "deterministic"),
    rests_on=("shapes",),
    trials=6,
    grading="off",
)
def source_dependence(trial: Trial, case: Case) -> None:
    signature, output = trial.signature, trial.profile.outputs[-1]
    case = case.with_arrays({n: a | True for n, a in case.arrays.items() if n in (MASK, PAIR_MASK)})
    readable = trial.theory.readable(case)[..., -1, :].reshape(-1, case.sizes[SOURCE]).all(0)
    if len(positions := np.flatnonzero(readable)) < 2:
        raise NotApplicable
    others = [p for p in positions if p != case.sizes[SOURCE] - 1]

    def along(name: str, first_choice: str) -> int:
        axes = signature.axes(name)
        return axes.index(first_choice if first_choice in axes else QUERIES if QUERIES in axes else SOURCE)

    def last_query(case: Case) -> Array:
        return trial.run(case)[output].take([-1], along(output, QUERIES))

    given = [name for name in signature.inputs if name in trial.profile]
    sources = [name for name in given if SOURCE in signature.axes(name) and name != "query"] or given
    first, random = last_query(case), np.random.RandomState(case.seed)
    for name in (name for name in sources if (name, output) != ("values", WEIGHTS)):
        for attempt in range(8):
            array = case.arrays[name].copy()
            part = np.moveaxis(array, along(name, SOURCE), 0)[others[attempt % len(others)]]
            part[...] = random.randint(-8, 9, part.shape) / 4
            if not (np.abs(last_query(case.with_arrays({name: array})) - first) < 1e-5).all():
                break
        else:
            trial.fail(f"the last query's {output} is the same whatever {name} holds at the other positions")
