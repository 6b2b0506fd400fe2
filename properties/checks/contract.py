"""Additive attention's contract: length_mask, the parameters, a worked example, what must be refused."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from harness.calling.subject import Construct, Forward, Function, Request, Verbatim
from harness.properties.check import check
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import SMALL, InputSpace
from harness.spec import Array, Case, Feature, Key

contract_check = partial(check, needs=(Feature.CONTRACT,))
LENGTH_MASK = Function("length_mask")
_SIZES_ONLY = replace(SMALL, shrink="sizes")


def lengths_case(case: Case, lengths: Array) -> Case:
    return Case({"S": case.sizes["S"]}, {"lengths": lengths})


def _constructor_case(case: Case, **changes: int) -> Case:
    return Case({axis: case.sizes[axis] for axis in ("Dq", "Dk", "A")} | changes, {}, seed=case.seed)


@contract_check(
    "length-mask",
    claim="length_mask gives a boolean [B, S] array that is True exactly where s < length.",
    why="It is the only place where lengths enter attention.",
    hint="Compare arange(S) with each length, using <.",
    inputs=InputSpace(
        regimes=("unit",),
        rows="any",
        placements=("right",),
        scenarios=("int64", "int32", "list"),
        shrink="sizes",
    ),
    needs_to_run=(),
    trials=165,
)
def length_mask(ctx: CheckContext, case: Case) -> None:
    expected = case.arrays["mask"]
    lengths = expected.sum(1, dtype=np.int32 if case.scenario == "int32" else np.int64)
    as_list = case.scenario == "list" and Feature.LIST_MASKS in ctx.capabilities
    seen = ctx.observe(lengths_case(case, lengths), Function(LENGTH_MASK.name, as_list))
    got = seen.results["mask"]
    if got.shape != expected.shape or got.dtype != bool:
        found = f"{got.dtype} {list(got.shape)}, and should be bool {list(expected.shape)}"
        ctx.fail(f"the mask is {found}", "mask", expected, got)
    ctx.compare.equal("mask", expected, got)
    ctx.compare.unchanged(seen)


@contract_check(
    "parameters",
    claim="The parameters are query.weight, key.weight, key.bias and v.weight, in that order, in float32, "
    'and query_from is "previous".',
    why="These are the keys of a checkpoint, and the decoder reads query_from.",
    hint="Assign the layers query, key and v in that order. Only key has a bias.",
    inputs=_SIZES_ONLY,
    needs_to_run=(),
    trials=12,
)
def parameters(ctx: CheckContext, case: Case) -> None:
    seen = ctx.observe(_constructor_case(case), Construct(seeded=False))
    d_query, d_key, d_attn = (case.sizes[axis] for axis in ("Dq", "Dk", "A"))
    shapes = {
        "query.weight": [d_attn, d_query],
        "key.weight": [d_attn, d_key],
        "key.bias": [d_attn],
        "v.weight": [1, d_attn],
    }
    if (names := list(map(str, seen.results))) != list(shapes):
        ctx.fail(f"the parameters are [{', '.join(names[:12])}], and should be [{', '.join(shapes)}]")
    for name, array in zip(names, seen.results.values(), strict=True):
        if list(array.shape) != shapes[name] or array.dtype != np.float32:
            ctx.fail(f"{name} is {array.dtype} {list(array.shape)}, and should be float32 {shapes[name]}")
    if seen.attributes["query_from"] != repr("previous"):
        ctx.fail(f"query_from is {seen.attributes['query_from']}, and should be 'previous'")


@contract_check(
    "seeded-start",
    claim="The same seed gives the same first weights, and each layer gets numbers of its own.",
    why="Runs must be repeatable, and layers that start out equal learn alike.",
    hint="Hand the one rng to all three layers. If it is None, make one generator and share that.",
    inputs=replace(_SIZES_ONLY, least={"Dq": 2, "A": 2}, shrink="nothing"),
    needs_to_run=("parameters",),
    trials=4,
    fuzzing="hazard",
)
def seeded_start(ctx: CheckContext, case: Case) -> None:
    case = _constructor_case(case, Dk=case.sizes["Dq"])
    first, again, other = (ctx.run(replace(case, seed=case.seed + n), Construct()) for n in (0, 0, 1))
    drawn = [name for name, array in first.items() if (array != array.ravel()[:1]).any()]
    name: Key
    for name in ("query.weight", "key.weight"):
        if name in first and first[name].size > 1 and name not in drawn:
            ctx.fail(f"every element of {name} starts out the same, so the hidden units learn alike")
    for name in first:
        if not np.array_equal(first[name], again.get(name, np.nan)):
            ctx.fail(f"two modules built from the same seed differ in {name}")
    for name in drawn if Feature.USES_RNG in ctx.capabilities else ():
        if np.array_equal(first[name], other.get(name, np.nan)):
            ctx.fail(f"`rng` is not used: two different seeds give the same {name}")
    for how, start in (("no rng", ctx.run(case, Construct(seeded=False))), ("an rng", first)):
        same = np.array_equal(start.get("query.weight", 0), start.get("key.weight", 1))
        if same and "query.weight" in drawn:
            ctx.fail(f"built with {how} and d_query == d_key, query.weight equals key.weight")


@contract_check(
    "worked-example",
    claim="With W = U = v = 1, b = q = 0 and keys (0, 1, padding 2), the weights are (0.3183, 0.6817, 0).",
    why="It can be checked with a calculator.",
    hint="The scores are tanh 0, tanh 1 and tanh 2. Mask the third, take the softmax, and average the keys.",
    inputs=InputSpace(shapes=("ones",), regimes=("unit",), shrink="nothing"),
    explained_by=("deterministic", "scores", "masked-weights"),
    trials=1,
)
def worked_example(ctx: CheckContext, case: Case) -> None:
    one = np.ones((1, 1))
    arrays = {"query": np.zeros((1, 1, 1)), "keys": np.arange(3.0).reshape(1, 3, 1), "W": one, "U": one}
    arrays |= {"b": np.zeros(1), "v": one[0], "mask": np.array([[True, True, False]])}
    example = Case(dict.fromkeys(case.sizes, 1) | {"S": 3}, arrays)
    ctx.match_oracle(example, ctx.run(example))


@contract_check(
    "unusual-input",
    claim="A mask of 0 and 1, an empty source axis and boolean lengths are refused or answered rightly. "
    "In tinyllm, a mask may be a list.",
    why="A refusal is seen at once, and a wrong answer never.",
    hint="Convert the mask with np.asarray, and to bool before inverting it.",
    inputs=replace(
        _SIZES_ONLY,
        scenarios=("int64", "list", "uint8", "no source", "boolean lengths"),
        rows="padded",
        least={"S": 2},
        shrink="values",
    ),
    explained_by=("formula", "length-mask", "masked-weights"),
    trials=15,
    fuzzing="hazard",
)
def unusual_input(ctx: CheckContext, case: Case) -> None:
    ctx.run(case)  # code that refuses everything has earned nothing
    mask, outputs = case.arrays["mask"], ctx.capabilities.outputs
    if case.scenario == "boolean lengths":
        seen = ctx.attempt(lengths_case(case, mask[:, 0]), LENGTH_MASK)
        expected = np.arange(case.sizes["S"]) < mask[:, :1]
        if not seen.error and not np.array_equal(seen.results["mask"], expected):
            ctx.fail("boolean lengths give a wrong mask", "mask", expected, seen.results["mask"])
    elif case.scenario == "no source":
        seen = ctx.attempt(ctx.signature.take(case, "S", []))
        if not seen.error:
            ctx.compare.equal("context", np.zeros(()), seen.results["context"], "with S = 0, ")
    elif case.scenario == "list" and Feature.LIST_MASKS in ctx.capabilities:
        ctx.match_oracle(case, ctx.run(case, Forward(lists=True)), outputs)
    else:
        seen = ctx.attempt(case.with_arrays({"mask": mask.astype(case.scenario.replace("list", "int32"))}))
        if not seen.error:
            ctx.match_oracle(case, seen.results, outputs, "with a mask of 0 and 1, ")
        elif seen.error.kind != "raised":
            ctx.fail(f"with a mask of 0 and 1, {seen.error.message}")


def _wider(array: Array, axis: int = -1) -> Array:
    return np.concatenate([array, array.take([0], axis)], axis)


# What is wrong with a call: the argument, and how to spoil it.
_BAD_ARGUMENTS: dict[str, tuple[str, Callable[[Array], Array]]] = {
    "a query of the wrong width": ("query", _wider),
    "a query of width 1": ("query", lambda a: a[:, :1]),
    "a query with no batch axis": ("query", lambda a: a[0]),
    "a query with three axes": ("query", lambda a: a[:, None]),
    "one query for a batch of several": ("query", lambda a: a[:1]),
    "keys of the wrong width": ("keys", _wider),
    "keys with no source axis": ("keys", lambda a: a[:, 0]),
    "a [1, S] mask for a batch of several": ("mask", lambda a: a[:1]),
    "a [B, 1] mask": ("mask", lambda a: a[:, :1]),
    "a mask with no batch axis": ("mask", lambda a: a[0]),
    "a mask that is too long": ("mask", _wider),
    "a [B, 1, S] mask": ("mask", lambda a: a[:, None]),
    "a mask of floats": ("mask", lambda a: a.astype(float)),
    "a proj of the wrong width": ("proj", _wider),
    "a proj of width 1": ("proj", lambda a: a[..., :1]),
    "a proj with one position": ("proj", lambda a: a[:, :1]),
    "a proj with one row": ("proj", lambda a: a[:1]),
}
_BAD_LENGTHS: dict[str, Callable[[Array, int], Array]] = {
    "a negative length": lambda lengths, _: np.append(lengths[1:], -1),
    "a length above S": lambda lengths, source: np.append(lengths[1:], source + 1),
    "lengths with two axes": lambda lengths, _: lengths[:, None],
    "a scalar for lengths": lambda lengths, _: np.array(lengths[0]),
    "lengths that are floats": lambda lengths, _: lengths.astype(float),
}
_BAD_SIZES = {
    "d_query = 0": {"Dq": 0},
    "d_key = 0": {"Dk": 0},
    "d_attn = 0": {"A": 0},
    "d_attn = -1": {"A": -1},
}
_REFUSALS = (*_BAD_ARGUMENTS, *_BAD_LENGTHS, *_BAD_SIZES)


@contract_check(
    "validation",
    claim="Wrong shapes, a mask of floats, lengths outside [0, S] and sizes below 1 raise ValueError.",
    why="Broadcasting turns a wiring mistake into a model that trains badly.",
    hint="Compare each argument's whole shape with what it should be, before any arithmetic.",
    inputs=replace(
        _SIZES_ONLY,
        shapes=("different", "equal"),
        scenarios=_REFUSALS,
        least=dict.fromkeys(("B", "S", "Dq", "A"), 2),
    ),
    needs_to_run=("shapes", "length-mask", "parameters"),
    trials=2 * len(_REFUSALS),
    fuzzing="hazard",
)
def validation(ctx: CheckContext, case: Case) -> None:
    lengths = case.arrays["mask"].sum(1)
    request: Request
    if case.scenario in _BAD_SIZES:
        good, request = _constructor_case(case), Construct()
        bad = _constructor_case(case, **_BAD_SIZES[case.scenario])
    elif case.scenario in _BAD_LENGTHS:
        spoilt = _BAD_LENGTHS[case.scenario](lengths, case.sizes["S"])
        good, bad, request = lengths_case(case, lengths), lengths_case(case, spoilt), LENGTH_MASK
    else:
        name, spoil = _BAD_ARGUMENTS[case.scenario]
        arrays = {"query": case.arrays["query"][:, 0]}
        arrays |= {"proj": np.zeros(ctx.signature.shape("proj", case.sizes))} if name == "proj" else {}
        good, request = case.with_arrays(arrays), Verbatim()
        right, spoilt = good.arrays[name], spoil(good.arrays[name])
        bad = good.with_arrays({name: spoilt})
        if (spoilt.shape, spoilt.dtype) == (right.shape, right.dtype):
            raise NotApplicable
    error = ctx.attempt(bad, request).error
    if error and "ValueError" in error.types:
        return
    ctx.run(good, request)  # if this fails too, it is not the validation that is wrong
    outcome = f"raises {error.types[0]}" if error and error.types else "is accepted"
    shapes = {n: np.zeros_like(a) for n, a in bad.arrays.items() if n not in ctx.signature.parameters}
    shown = replace(bad, arrays=bad.arrays if request is LENGTH_MASK else shapes)
    raise Violation(f"{case.scenario} {outcome}, and should raise ValueError", shown)
