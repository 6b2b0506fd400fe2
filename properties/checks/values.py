"""The code runs, and computes the formula."""

import numpy as np

from harness.calling.subject import Forward
from harness.properties.check import check
from harness.properties.checks.masking import rows_sum_to_one
from harness.properties.context import CheckContext, NotApplicable
from harness.properties.inputs.recipe import SMALL_SHAPES, InputSpace
from harness.properties.labels import element
from harness.spec import HALF_DTYPES, MASK, PAIR_MASK, QUERIES, SOURCE, WEIGHTS, Array, Case, Feature, Results
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.blocks.sinks import SINKS

UNMAPPED_SCALE = 30.0  # of drawn parameters, to make scores extreme


@check(
    "shapes",
    claim="The call runs and returns arrays of the right shapes, also when an axis has size 1.",
    why="The last batch of an epoch and the first step of decoding have axes of size 1.",
    hint="Name the axis in each squeeze, and check the order of the results.",
    inputs=InputSpace(shapes=("different", "ones", "equal", "ones"), regimes=("unit",)),
    needs_to_run=("parameters",),
    trials=24,
)
def shapes(ctx: CheckContext, case: Case) -> None:
    ctx.run(case)


@check(
    "formula",
    claim="Every output equals the float64 formula, within rounding.",
    why="This is the specification. Wrong attention usually still trains, only worse.",
    hint="Work the smallest input by hand, and print each step of the code beside it.",
    needs=(Feature.ORACLE,),
    explained_by=("deterministic", "masked-weights"),
    trials=154,
    locates=True,
)
def formula(ctx: CheckContext, case: Case) -> None:
    ctx.match_oracle(case, ctx.run(case))


@check(
    "large-scores",
    claim="Scores in the hundreds, of either sign, still give the right weights and finite gradients.",
    why="Scores grow in training. exp overflows at 89 in float32, and a whole row can underflow.",
    hint="Mask first, then subtract each row's own largest real score before exp.",
    inputs=InputSpace(
        shapes=(*SMALL_SHAPES, "different"), regimes=("sharp", "offset"), gradients="also", least={"S": 2}
    ),
    explained_by=("formula", "masked-weights", "deterministic"),
    trials=60,
    fuzzing="hazard",
)
def large_scores(ctx: CheckContext, case: Case) -> None:
    seen = ctx.run(case, Forward(parameter_scale=UNMAPPED_SCALE))
    if ctx.reference:  # which may overflow too
        ctx.match_oracle(case, seen, ctx.capabilities.result_keys(case))
        return
    if Feature.ORACLE in ctx.capabilities:
        ctx.match_oracle(case, seen)
    elif WEIGHTS in seen:
        rows_sum_to_one(ctx, case, seen[WEIGHTS], UNMAPPED_SCALE * 30)
    ctx.compare.finite(seen)
    if case.dtype in HALF_DTYPES and Feature.ORACLE in ctx.capabilities and not ctx.rules.graded:
        _no_row_underflows(ctx, case, seen)


def _no_row_underflows(ctx: CheckContext, case: Case, seen: Results) -> None:
    """Here the bound admits any weights. But however the scores round, the weights do not all vanish."""
    is_average = "context" in seen and "values" in case.arrays and SINKS not in case.arrays
    if not is_average or ctx.signature.layers & case.arrays.keys() or seen["context"].any(-1).all():
        return
    ones = case.forward_only().with_arrays({"values": np.ones_like(case.arrays["values"])})
    truth, got = ctx.expect.truth(ones)["context"].value, ctx.run(ones)["context"]
    if (lost := (got == 0) & (truth > 0.5)).any():
        place = element(ctx.capabilities, "context", got, int(lost.argmax()))
        ctx.fail(f"with values of 1, {place} is 0, and should be 1", "context", truth, got)


@check(
    "query-dependence",
    claim="Another query gives other outputs.",
    why="Without a nonlinearity the query adds the same to every score, and the softmax removes it.",
    hint="Check that the query reaches the scores, and that the activation comes after it is added.",
    inputs=InputSpace(shapes=("different",), regimes=("unit",), least={"S": 5, "A": 5}, shrink="nothing"),
    explained_by=("formula", "masked-weights"),
    trials=6,
    grading="off",
)
def query_dependence(ctx: CheckContext, case: Case) -> None:
    case = case.with_arrays({n: np.ones_like(a) for n, a in case.arrays.items() if a.dtype == bool})
    if ctx.formula.readable(case).sum(-1).max() < 2:
        raise NotApplicable
    name = ctx.capabilities.outputs[0]
    first = ctx.run(case)[name]
    random = np.random.RandomState(case.seed)
    for _ in range(16):
        query = random.randint(-8, 9, case.arrays["query"].shape) / 4
        if not (np.abs(ctx.run(case.with_arrays({"query": query}))[name] - first) < 1e-5).all():
            return
    ctx.fail(f"`{name}` is the same for 17 different queries", name, got=first)


@check(
    "source-dependence",
    claim="What another readable position holds changes a query's output.",
    why="It needs no parameter map, and code in which positions never mix obeys every other law.",
    hint="Check that the softmax and the read run along the source, and that each argument is used.",
    inputs=InputSpace(
        shapes=("different",), regimes=("unit",), least={"S": 4, "D": 4, "E": 4}, shrink="nothing"
    ),
    explained_by=("formula", "deterministic"),
    trials=6,
    grading="off",
)
def source_dependence(ctx: CheckContext, case: Case) -> None:
    signature, output = ctx.signature, ctx.capabilities.outputs[-1]
    case = case.with_arrays({n: a | True for n, a in case.arrays.items() if n in (MASK, PAIR_MASK)})
    readable = ctx.formula.readable(case)[..., -1, :].reshape(-1, case.sizes[SOURCE]).all(0)
    if len(positions := np.flatnonzero(readable)) < 2:
        raise NotApplicable
    others = [p for p in positions if p != case.sizes[SOURCE] - 1]

    def along(name: str, first_choice: str) -> int:
        axes = signature.axes(name)
        return axes.index(first_choice if first_choice in axes else QUERIES if QUERIES in axes else SOURCE)

    def last_query(case: Case) -> Array:
        return ctx.run(case)[output].take([-1], along(output, QUERIES))

    given = [name for name in signature.inputs if name in ctx.capabilities.arrays]
    sources = [name for name in given if SOURCE in signature.axes(name) and name != "query"] or given
    first, random = last_query(case), np.random.RandomState(case.seed)
    for name in (name for name in sources if name != "values" or output not in (WEIGHTS, LSE)):
        for attempt in range(8):
            array = case.arrays[name].copy()
            part = np.moveaxis(array, along(name, SOURCE), 0)[others[attempt % len(others)]]
            part[...] = random.randint(-8, 9, part.shape) / 4
            if not (np.abs(last_query(case.with_arrays({name: array})) - first) < 1e-5).all():
                break
        else:
            ctx.fail(f"the last query's {output} is the same whatever {name} holds at the other positions")
