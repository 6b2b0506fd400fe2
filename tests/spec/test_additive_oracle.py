"""The oracle against a worked example, central differences, torch and the formulas of its bound."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from harness.spec.ball import RADII_ALLOWED
from harness.spec.case import Case, Gradient
from harness.spec.families.additive import FORMULA
from harness.spec.precision import JUDGED_AS, SINGLE, rounded

SIGNATURE, oracle = FORMULA.signature, FORMULA.oracle
SIZES = {"B": 3, "T": 2, "S": 4, "Dq": 5, "Dk": 6, "Dv": 6, "A": 7}
MASK = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 0]], bool)
FORMS = [
    "U b upstream:context upstream:weights",
    "U upstream:context",
    "U b b_query values upstream:weights",
    "U b_query values pair_mask upstream:context upstream:weights",
    "U b proj upstream:context upstream:weights",
    "proj values upstream:context",
]
OPTIONS = [
    dict(zip(SIGNATURE.options, v, strict=True)) for v in itertools.product(*SIGNATURE.options.values())
]


def drawn(form, options=None, dtype="float32"):
    random = np.random.default_rng(len(form))
    sizes = SIZES | ({"Dv": 8} if "values" in form else {})
    arrays = {"mask": MASK}
    for name in ["query", "keys", "W", "v", *form.replace("upstream:", "").split()]:
        values = rounded(random.normal(0, 0.6, SIGNATURE.shape(name, sizes)), dtype)
        arrays[name] = values > -0.4 if name == "pair_mask" else values
    upstream = {name: arrays.pop(name) for name in SIGNATURE.outputs if name in arrays}
    return Case(sizes, arrays, options or {}, dtype, upstream=upstream)


def by_torch(case, dtype):
    given = {n: torch.tensor(a, dtype=dtype) for n, a in case.arrays.items() if a.dtype != bool}
    leaves = {name: x.requires_grad_() for name, x in given.items()}
    proj = given["proj"] if "proj" in given else given["keys"] @ given["U"].T + given.get("b", 0)
    asked = given["query"] @ given["W"].T + given.get("b_query", 0)
    hidden = getattr(torch, case.options["activation"])(asked[:, :, None] + proj[:, None])
    scores = hidden @ given["v"] * case.options["scale"]
    readable = torch.tensor(MASK[:, None] & case.arrays.get("pair_mask", True))
    weights = scores.masked_fill(~readable, -1e4).softmax(-1) * readable
    results = {"weights": weights, "context": weights @ given.get("values", given["keys"])}
    loss = sum((results[name] * torch.tensor(fed, dtype=dtype)).sum() for name, fed in case.upstream.items())
    gradients = torch.autograd.grad(loss, list(leaves.values()), materialize_grads=True)
    results |= {"proj": proj, "scores": scores} | {
        Gradient(n): g for n, g in zip(leaves, gradients, strict=True)
    }
    return {name: x.detach().double().numpy() for name, x in results.items()}


def test_the_worked_example():
    arrays = {"query": [[[0]]], "keys": [[[0], [1], [2]]], "W": [[1]], "U": [[1]], "b": [0], "v": [1]}
    arrays = {name: np.array(values, float) for name, values in arrays.items()}
    case = Case(dict.fromkeys(SIZES, 1) | {"S": 3}, arrays | {"mask": np.array([[True, True, False]])})
    got = {name: ball.value.ravel().round(6).tolist() for name, ball in oracle(case, SINGLE).items()}
    assert got == {
        "proj": [0, 1, 2],
        "scores": [0, 0.761594, 0.964028],
        "weights": [0.3183, 0.6817, 0],
        "context": [0.6817],
    }


@pytest.mark.parametrize("form", FORMS)
def test_values_and_gradients_equal_torch_in_float64(form):
    for options in OPTIONS:
        case = drawn(form, options)
        got, expected = oracle(case, SINGLE), by_torch(case, torch.float64)
        assert got.keys() == expected.keys()
        for name, ball in got.items():
            assert ball.precision == SINGLE
            np.testing.assert_allclose(ball.value, expected[name], atol=1e-12, strict=True, err_msg=str(name))


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_torch_in_lower_precision_stays_inside(dtype):
    for form, options in zip(itertools.cycle(FORMS), OPTIONS, strict=False):
        case = drawn(form, options, dtype)
        got = by_torch(case, getattr(torch, dtype))
        for name, ball in oracle(case, JUDGED_AS[dtype]).items():
            assert ball.distance(got[name]).max() <= RADII_ALLOWED, (form, options, name)


@pytest.mark.parametrize("form", [FORMS[0], FORMS[3], FORMS[4]])
def test_gradients_equal_central_differences(form):
    case, random = drawn(form), np.random.default_rng(0)

    def loss(name, step):
        moved = oracle(case.with_arrays({name: case.arrays[name] + step}).forward_only(), SINGLE)
        return sum((moved[output].value * case.upstream[output]).sum() for output in SIGNATURE.outputs)

    answers = oracle(case, SINGLE)
    for name in case.arrays.keys() & {*SIGNATURE.inputs, *SIGNATURE.parameters}:
        step = 1e-6 * random.normal(size=case.arrays[name].shape)
        slope = (loss(name, step) - loss(name, -step)) / 2
        assert (answers[Gradient(name)].value * step).sum() == pytest.approx(slope, abs=1e-13), name


def test_the_forward_radii_are_those_of_the_formulas():
    case, unit = drawn("U"), SINGLE.unit
    got = oracle(case, SINGLE)
    query, keys, W, U, v = (case.arrays[name] for name in ("query", "keys", "W", "U", "v"))
    z = (query @ W.T)[:, :, None] + (keys @ U.T)[:, None]
    size = (abs(query) @ abs(W).T)[:, :, None] + (abs(keys) @ abs(U).T)[:, None]
    dz = (SIZES["Dq"] + SIZES["Dk"] + 2) * unit * size
    dh = abs(np.tanh(z)) - np.tanh(abs(z) - dz) + 4 * unit
    de = dh @ abs(v) + (SIZES["A"] + 1) * unit * (abs(np.tanh(z)) + dh) @ abs(v)
    np.testing.assert_allclose(got["scores"].radius, de, rtol=0.1)
    a, da = got["weights"].value, got["weights"].radius
    dc = (da + (SIZES["S"] + 1) * unit * (a + da)) @ abs(keys)
    np.testing.assert_allclose(got["context"].radius, dc, rtol=1e-6)


def test_a_sum_that_starts_from_its_bias_stays_inside():
    # Each term is just too small to move the bias, so every rounding errs the same way.
    case = drawn("U b")
    small = {"keys": 0.99 * SINGLE.unit, "U": 1.0, "b": 1.0}
    case = case.with_arrays({name: np.full_like(case.arrays[name], value) for name, value in small.items()})
    total = np.float32(1)
    for term in case.arrays["keys"][0, 0].astype(np.float32):
        total += term
    proj = oracle(case, SINGLE)["proj"]
    assert 0.4 < proj.distance(total).max() < 1
    np.testing.assert_allclose(proj.radius, (SIZES["Dq"] + SIZES["Dk"] + 2) * SINGLE.unit, rtol=1e-5)


@pytest.mark.parametrize("options", OPTIONS)
def test_at_unit_scale_an_error_of_a_part_in_a_thousand_shows_everywhere(options):
    for name, ball in oracle(drawn(FORMS[0], options), SINGLE).items():
        assert ball.distance(ball.value * 1.001).max() > RADII_ALLOWED, name


def test_padding_and_an_empty_row_are_exactly_zero():
    got = oracle(drawn(FORMS[0]), SINGLE)
    padded = [
        got["weights"][:, 0][~MASK],
        got[Gradient("keys")][~MASK],
        got["context"][2],
        got[Gradient("query")][2],
    ]
    assert not any(ball.reach.any() for ball in padded)


def test_a_scale_costs_two_roundings_and_a_scale_of_one_none():
    plain, scaled = (oracle(drawn("U", {"scale": scale}), SINGLE)["scores"] for scale in (1.0, 2.0))
    np.testing.assert_allclose(scaled.radius, 2 * (plain.radius + 2 * SINGLE.unit * plain.reach), rtol=1e-6)


@pytest.mark.parametrize(("radii_from_the_kink", "doubtful"), [(0, True), (1.5, True), (2.5, False)])
def test_relu_may_take_either_slope_only_where_rounding_could_cross_zero(radii_from_the_kink, doubtful):
    # The sum is 1 - 1 + gap: its radius is 4 units of rounding for the product with W, and 2 for the sum.
    gap = radii_from_the_kink * 6 * SINGLE.unit
    arrays = {"query": [[[1]]], "W": [[1]], "proj": [[[gap - 1], [5]]], "keys": [[[1], [0]]], "v": [0.1]}
    arrays = {name: np.array(values, float) for name, values in arrays.items()}
    case = Case(dict.fromkeys(SIZES, 1) | {"S": 2}, arrays, upstream={"context": np.ones((1, 1, 1))})
    got = oracle(replace(case, options={"activation": "relu"}), SINGLE)[Gradient("proj")]
    with_slope_one = -got.value[0, 1, 0]
    assert got.value[0, 0, 0] == pytest.approx(with_slope_one * (gap > 0))
    assert got.radius[0, 0, 0] == pytest.approx(with_slope_one * doubtful, abs=1e-6)


def test_a_weight_gradient_may_be_summed_in_one_run_over_every_score():
    got = oracle(SIGNATURE.take(drawn(FORMS[0]), "B", [0] * 400), SINGLE)
    for ball in (got[Gradient("W")], got[Gradient("U")]):
        assert (ball.radius >= got["scores"].value.size * SINGLE.unit * abs(ball.value)).all()
