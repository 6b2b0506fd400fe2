"""A radius covers what rounding can do (soundness), and is no larger than its formula (tightness)."""

import math

import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from harness.spec.ball import Ball, einsum
from harness.spec.blocks.softmax import softmax_backward
from harness.spec.precision import JUDGED_AS, LARGEST, SINGLE, Precision, rounded

# Coarse and unrelated, so that each term of a radius can be told from the others.
UNIT, STORAGE, TINY = 1e-3, 7e-3, 1e-5
STEP = UNIT + STORAGE
COARSE = Precision(UNIT, STORAGE, TINY)
READABLE = np.array([[1, 1, 1, 1, 1], [0, 1, 0, 1, 1], [0, 0, 1, 0, 0], [0, 0, 0, 0, 0]], bool)


def ball(value, radius=0.0, precision=COARSE):
    value = np.array(value, float)
    return Ball(value, np.zeros(value.shape) + radius, precision)


def assert_ball(got, value, radius):
    assert got.precision == COARSE
    np.testing.assert_allclose(got.value, np.array(value, float), rtol=1e-12, strict=True)
    np.testing.assert_allclose(got.radius, np.array(radius, float), rtol=1e-9, strict=True)


def masked_softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True, where=READABLE, initial=-3e38), where=READABLE, out=0 * x)
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1)


OPERATIONS = {  # on balls, and in float32
    "add": (lambda x, y: x + y,) * 2,
    "subtract": (lambda x, y: x - y,) * 2,
    "multiply": (lambda x, y: x * y,) * 2,
    "sum": (lambda x, y: x.sum(1), lambda x, y: x[:, ::-1].cumsum(1)[:, -1]),
    "matmul": (lambda x, y: einsum("ik,jk->ij", x, y), lambda x, y: x @ y.T),
    "tanh": (lambda x, y: x.tanh(), lambda x, y: np.tanh(x)),
    "tanh by sigmoid": (lambda x, y: x.tanh(), lambda x, y: 2 / (1 + np.exp(-2 * x)) - 1),
    "softmax": (lambda x, y: x.softmax(READABLE), lambda x, y: masked_softmax(x)),
    "softmax backward": (softmax_backward, lambda x, y: x * (y - (x * y).sum(-1, keepdims=True))),
}


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=40, derandomize=True, deadline=None, database=None, phases=[Phase.generate])
@given(
    seed=st.integers(0, 2**32 - 1),
    scale=st.sampled_from([1.0, 1e-3, 1e-22, 40.0]),
    spread=st.sampled_from([0.0, 1e-6, 0.1]),
    dtype=st.sampled_from(["float32", "float16", "bfloat16"]),
)
def test_rounded_arithmetic_on_points_of_the_operands_stays_inside(name, seed, scale, spread, dtype):
    random = np.random.default_rng(seed)
    points = rounded(random.normal(0, min(scale, LARGEST[dtype] ** 0.2), (2, 4, 5)), dtype)
    offsets = spread * points * random.choice([-1, 1], points.shape)  # each point is on its ball's edge
    balls = [ball(p + o, np.abs(o), JUDGED_AS[dtype]) for p, o in zip(points, offsets, strict=True)]
    on_balls, on_floats = OPERATIONS[name]
    with np.errstate(over="ignore"):
        got = rounded(on_floats(*points.astype(np.float32)), dtype)
    assert on_balls(*balls).distance(got).max() <= 1


def test_an_exact_ball_is_float64_with_no_radius():
    assert_ball(Ball.exact(np.array([1, -2], np.float32), COARSE), [1, -2], [0, 0])


def test_moving_and_negating_cost_nothing():
    x = ball([[1, -2]], [[0.1, 0.2]])
    assert_ball(x[0, ::-1], [-2, 1], [0.2, 0.1])
    assert_ball(-x, [[-1, 2]], [[0.1, 0.2]])


def test_a_sum_pays_for_its_operands_even_when_they_cancel():
    x, y = ball([3], 0.5), ball([-2], 0.25)
    assert_ball(x + y, [1], [0.75 + 5.75 * STEP])
    assert_ball(x - y, [5], [0.75 + 5.75 * STEP])
    assert_ball(1 - x, [-2], [0.5 + 4.5 * STEP])


def test_a_product_reaches_its_far_corner_and_an_exact_zero_stays_exact():
    got = ball([3, 0, 0.1], [0.5, 0, 0]) * ball([-2, 9, 2], [0.25, 1, 0])
    assert_ball(got, [-6, 0, 0.2], [1.875 + 7.875 * STEP + TINY, 0, 0.2 * STEP + TINY])


def test_a_term_that_a_sum_starts_from_is_rounded_with_each_later_one():
    assert_ball(ball([-3], 0.5).leading(5), [-3], [0.5 + 5 * 3.5 * UNIT])


def test_a_long_sum_pays_for_each_term():
    x = ball([[1, -2, 3], [0, 0, 0]], [[0.5, 0, 0], [0, 0, 0]])
    assert_ball(x.sum(1), [2, 0], [0.5 + 6.5 * (3 * UNIT + STORAGE), 0])
    assert_ball(x.sum((0, 1), keepdims=True), [[2]], [[0.5 + 6.5 * (6 * UNIT + STORAGE)]])
    assert_ball(x[:0].sum(1), [], [])


@pytest.mark.parametrize(("left", "right", "reach"), [(0, 0, 0.8), (0.5, 0, 1.05), (0, 0.5, 2.3)])
def test_a_matrix_product_pays_for_each_term_and_for_joined_ones(left, right, reach):
    x, y = ball([[1, -2], [0, 0]], [[left], [0]]), ball([0.2, 0.3], right)
    for terms, got in ((3, einsum("ik,k->i", x, y)), (8, einsum("ik,k->i", x, y, joined_terms=5))):
        rounding = (terms * UNIT + STORAGE) * reach + 0.4 * STORAGE + terms * TINY
        assert_ball(got, [-0.4, 0], [reach - 0.8 + rounding, 0])


def test_tanh_moves_most_towards_zero():
    moved = math.tanh(2) - math.tanh(1.5)
    floor = 4 * UNIT + 2 * STORAGE
    assert_ball(ball([-2, 0], [0.5, 0]).tanh(), [-math.tanh(2), 0], [moved + floor, floor])


def softmax_by_the_formula(scores, radii):
    def weight(moved, at):
        return 1 / np.exp(moved - moved[at]).sum()

    length, top = len(scores), scores.max()
    slack = radii + 2 * STEP * (top - scores)
    relative = (length + 9) * UNIT + 3 * STORAGE + 2 * STEP * (abs(top) + math.log(length))
    for at, against_the_rest in enumerate(2 * np.eye(length) - 1):
        value, high, low = (weight(scores + sign * against_the_rest * slack, at) for sign in (0, 1, -1))
        yield value, max(high - value, value - low) + relative * high + TINY


@pytest.mark.parametrize("offset", [0, -900, 900])
def test_softmax_moves_each_score_against_all_the_others(offset):
    random = np.random.default_rng(3)
    scores, radii = random.normal(offset, 2, (2, 4, 5)), random.uniform(0, 0.3, (2, 4, 5))
    scores[:, ~READABLE], radii[:, ~READABLE] = 1e30, np.nan
    expected = np.zeros((2, 4, 5, 2))
    for copy, row in np.ndindex(2, 3):
        real = (copy, row, READABLE[row])
        expected[real] = list(softmax_by_the_formula(scores[real], radii[real]))
    with np.errstate(all="raise"):
        assert_ball(ball(scores, radii).softmax(READABLE), expected[..., 0], expected[..., 1])


def test_softmax_of_scores_that_could_be_anything_allows_any_weights():
    got = ball([0, 1], 1e6, SINGLE).softmax(np.True_)
    assert got.radius == pytest.approx([0.731059] * 2, abs=1e-5)


def test_a_weight_of_almost_one_may_fall_by_a_rival_that_float64_would_lose():
    got = ball([0, -40], 10, Precision(0, 0, 0)).softmax(np.True_)
    assert math.exp(-20) <= got.radius[0] < 1e-6


def test_distance_is_in_radii_and_unforgiving_where_there_is_none():
    with np.errstate(all="raise"):
        got = ball([1, 1, 0, 0, 1, 1], [0.5, 0.5, 0, 0, 9, 9]).distance(
            np.array([2, 0.75, -0.0, 1e-300, np.nan, -np.inf])
        )
    assert got.tolist() == [2, 0.5, 0, np.inf, np.inf, np.inf]


@pytest.mark.parametrize("dtype", JUDGED_AS)
def test_rounded_agrees_with_torch_on_ties_and_extremes(dtype):
    random = np.random.default_rng(4)
    anything = random.integers(0, 2**32, 4000, np.uint32)
    near_ties = [(anything & 0xFFFF0000) + low for low in (0x7FFF, 0x8000, 0x8001)]
    special = np.array([0, 0x80000000, 0x7F800000, 0x7F7FFFFF, 0x7FFFFFFF, 0x7F800001], np.uint32)
    with np.errstate(all="ignore"):
        values = np.concatenate([anything, *near_ties, special]).view(np.float32).astype(np.float64)
        got = rounded(values, dtype)
    expected = torch.from_numpy(values).to(getattr(torch, dtype)).double().numpy()
    np.testing.assert_array_equal(got, expected, strict=True)
