"""A trial's comparisons, on a subject that answers what it is told to."""

from dataclasses import replace

import numpy as np
import pytest

from harness.calling.subject import CodeError, Forward, Observation
from harness.properties.context import CheckContext, Rules, Setup, Violation, without_nan
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.expectations.worst_case import WorstCaseBound
from harness.properties.labels import shown_axes
from harness.spec import Capabilities, Case, Feature, Gradient
from harness.spec.ball import Ball
from harness.spec.families.additive import FORMULA
from harness.spec.precision import BEYOND_SINGLE, JUDGED_AS, SINGLE

D_KEYS, D_W = Gradient("keys"), Gradient("W")
CAPABILITIES = Capabilities(
    FORMULA.signature,
    "numpy",
    features=frozenset({Feature.ORACLE}),
    arrays=frozenset({"keys"}),
    outputs=("weights", "context"),
    fixed={"T": 1, "A": 2},
    options={},
    dtypes=("float32", "float16"),
    pair_axes=frozenset(),
    labels={"W": "query.weight"},
)
ARRAYS = {"query": [[[0.0]]], "keys": [[[0.0], [-1.0], [2.0]]], "W": [[1.0]], "U": [[1.0]], "v": [1.0]}
CASE = Case(
    {"B": 1, "T": 1, "S": 3, "Dq": 1, "Dk": 1, "Dv": 1, "A": 1},
    {name: np.array(values) for name, values in ARRAYS.items()} | {"mask": np.array([[True, True, False]])},
)
BACKWARD = replace(CASE, upstream={"context": np.ones((1, 1, 1))})
HALF = replace(CASE, dtype="float16")
ANSWERS = FORMULA.oracle(BACKWARD, SINGLE)
RIGHT = {name: ANSWERS[name].value for name in ("weights", "context", D_KEYS)}


class Scripted:
    def __init__(self, error):
        self.error, self.calls = error, []

    def run(self, case, request):
        self.calls.append((case, request))
        return Observation(RIGHT, error=self.error)


def trial_of(case=CASE, grading=True, error=None, **capabilities):
    able = replace(CAPABILITIES, **capabilities)
    expectation, rules = WorstCaseBound(OracleCache(FORMULA), able), Rules(graded=grading, exact=grading)
    trial = CheckContext(Setup(FORMULA, able, Scripted(error), expectation, rules))
    trial.attempt(case)
    return trial


def violation(check, *arguments, **options):
    with pytest.raises(Violation) as caught:
        check(*arguments, **options)
    return caught.value


def row(*values):
    return np.array([[values]])


def within(radius, *values, precision=SINGLE):
    return {"weights": Ball(row(*values), np.zeros(len(values)) + radius, precision)}


def test_a_run_passes_on_its_case_and_request():
    trial, request = trial_of(), Forward(inference=True)
    assert trial.run(HALF, request) is RIGHT
    assert trial.subject.calls[-1] == (HALF, request)
    assert (trial.compare.worst, trial.compare.inconclusive, trial.compare.conclusive) == (0, 0, 0)


@pytest.mark.parametrize(
    ("case", "grading", "kind", "hazard"),
    [
        (HALF, False, "raised", True),
        (HALF, True, "raised", False),
        (CASE, False, "raised", False),
        (HALF, False, "returned", False),
    ],
)
def test_only_refusing_a_further_dtype_while_fuzzing_is_excused(case, grading, kind, hazard):
    error = CodeError(kind, "no")
    found = violation(trial_of(case, grading, error).run, case)
    assert (found.message, found.case, found.error, found.hazard) == ("no", case, error, hazard)


def test_two_radii_pass_and_more_do_not():
    trial = trial_of()
    for got in (0.5, 1.25):
        trial.compare.close(within(0.25, 1.0), {"weights": row(got)})
    assert (trial.compare.worst, trial.compare.conclusive) == (2, 2)
    found = violation(trial.compare.close, within(0.25, 1.0), {"weights": row(1.50001)})
    assert found.message == "weights[0, 0] is 1.5, and should be 1"
    assert (found.case, found.key, found.seen, found.hazard) == (CASE, "weights", RIGHT, False)
    assert (found.expected.item(), found.got.item()) == (1, 1.50001)


@pytest.mark.parametrize(
    ("got", "message"),
    [
        ((3.0, 1.1, 1.2), "[0, 2] is 1.2, and should be 1"),  # the first is further off, but on its bound
        ((1.0, 0.7, 1.1), "[0, 1] is 0.7, and should be 1"),
        ((1.0, 99.0, np.nan), "[0, 2] is nan, and should be 1"),
        ((1.0, 1.0, 1.0000012), "[0, 2] is 1.000001, and should be 1"),
    ],
)
def test_the_message_names_the_plainest_error(got, message):
    expected = within([1, 1e-9, 1e-9], 1.0, 1.0, 1.0)
    assert (
        violation(trial_of().compare.close, expected, {"weights": row(*got)}, "so ").message
        == f"so weights{message}"
    )


def test_a_missing_gradient_passes_only_for_zeros():
    trial = trial_of()
    trial.compare.close(
        {D_W: Ball.exact(np.zeros((1, 1)), SINGLE), "weights": within(0)["weights"]}, {"weights": row()}
    )
    assert trial.compare.worst == 0
    found = violation(trial.compare.close, {D_W: Ball.exact(np.ones((1, 1)), SINGLE)}, {}, "so ")
    assert found.message == "so no gradient reaches W (query.weight)"
    assert (found.key, found.expected.item(), found.got) == (D_W, 1, None)


@pytest.mark.parametrize(
    ("dtype", "radius", "doubts"), [("float16", 0.6, 2), ("float16", 0.5, 0), ("float32", 9, 0)]
)
def test_a_half_precision_bound_that_could_hide_a_fault_is_inconclusive(dtype, radius, doubts):
    trial = trial_of()
    for _ in range(2):
        trial.compare.close(within(radius, -4.0, precision=JUDGED_AS[dtype]), {"weights": row(-4.1)})
    assert (trial.compare.inconclusive, trial.compare.conclusive) == (doubts, 2 - doubts)


@pytest.mark.parametrize(("error", "doubts"), [(1e-3, 1), (0, 0)])
def test_one_large_row_makes_no_other_conclusive_and_an_exact_match_does(error, doubts):
    trial, value = trial_of(), np.array([[[9.0], [0.1], [0.1]]])
    ball = Ball(value, np.full(value.shape, 0.1), JUDGED_AS["bfloat16"])
    trial.compare.close({"weights": ball}, {"weights": value + error})
    assert trial.compare.inconclusive == doubts


@pytest.mark.parametrize(("error", "suspect"), [(0.03, 0), (0.04, 0.04)])
def test_one_row_that_passes_with_more_error_than_rounding_gives_is_suspect(error, suspect):
    trial, value = trial_of(), np.ones((1, 50, 2))
    got = value.copy()
    got[0, 7] += error
    trial.compare.close({"weights": Ball(value, value / 10, JUDGED_AS["bfloat16"])}, {"weights": got})
    assert trial.compare.suspect == pytest.approx(suspect)


def test_matching_the_oracle_looks_at_the_named_arrays_only():
    trial, seen = trial_of(), RIGHT | {"context": row(1.0)}
    trial.match_oracle(CASE, seen, ["weights"])
    for when in ((), ("so ",)):
        found = violation(trial.match_oracle, CASE, seen, ["weights", "context"], *when)
        assert found.message == "".join(when) + "context[0, 0] is 1, and should be -0.3183"
    assert trial.expect.truth(HALF)["weights"].precision == JUDGED_AS["float16"]
    assert trial.expect.truth(HALF, BEYOND_SINGLE)["weights"].precision == BEYOND_SINGLE


def test_equal_ignores_the_sign_of_zero_and_nothing_else():
    trial = trial_of()
    trial.compare.equal("weights", row(0.0), row(-0.0))
    found = violation(trial.compare.equal, "weights", np.array(-0.0), row(0.0, 1e-45))
    assert found.message == "weights[0, 1] is 1e-45, and should be exactly 0"
    assert found.expected.shape == (1, 1, 2)
    assert (
        "is nan, and should be exactly nan"
        in violation(trial.compare.equal, "x", row(np.nan), row(np.nan)).message
    )
    found = violation(trial.compare.equal, "mask", np.array([[True]]), np.array([[False]]), "so ")
    assert found.message == "so mask[0, 0] is False, and should be exactly True"


def test_zero_looks_only_where_it_is_told():
    trial, where = trial_of(), row(False, False, True)
    trial.compare.zero("weights", row(np.nan, 1.0, -0.0), where)
    for got, when in ((np.nan, ()), (1.0, ("so ",))):
        found = violation(trial.compare.zero, "weights", row(np.nan, 2.0, got), where, *when)
        assert found.message == "".join(when) + f"weights[0, 2] is {got:g}, and should be exactly 0"
        assert found.expected.tolist() == [[[0, 2, 0]]]


@pytest.mark.parametrize("name", RIGHT)
def test_two_runs_agree_exactly_in_a_grade_and_within_both_bounds_in_fuzzing(name):
    def moved(radii):
        return RIGHT | {name: RIGHT[name] + radii * ANSWERS[name].radius}

    for grading, passing, failing in ((True, 0, 0.1), (False, 3.9, 4.1)):
        trial = trial_of(grading=grading)
        trial.same(BACKWARD, RIGHT, moved(passing), "so ")
        found = violation(trial.same, BACKWARD, RIGHT, moved(failing), "so ")
        assert (found.key, found.message[:3]) == (name, "so ")


def test_a_gradient_that_never_arrived_is_zeros():
    trial, absent = trial_of(), {"weights": RIGHT["weights"], "context": RIGHT["context"]}
    zeros = absent | {D_KEYS: np.zeros((1, 3, 1))}
    trial.same(BACKWARD, absent, zeros, "")
    trial.same(BACKWARD, zeros, absent, "")
    assert trial.expect.rerun_bounds(BACKWARD, absent)[D_KEYS].value.shape == (1, 3, 1)
    assert (CAPABILITIES.gradient_keys(CASE), CAPABILITIES.gradient_keys(BACKWARD)) == ([], [D_KEYS])


def test_without_an_oracle_the_bound_is_a_share_of_the_largest_finite_value():
    trial = trial_of(features=frozenset())
    balls = trial.expect.rerun_bounds(
        HALF, {"weights": row(-8, np.inf, 1).astype(np.float32), "context": row(0.5)}
    )
    share = 2.0**-14 + 2.0**-7
    assert balls["weights"].radius.tolist() == [[[8 * share] * 3]]
    assert balls["context"].radius.item() == share
    assert (balls["weights"].precision, balls["weights"].value.dtype) == (JUDGED_AS["float16"], np.float64)
    assert trial.expect.score_size(CASE) == 3


def test_the_size_of_the_scores_leaves_out_padding():
    assert trial_of().expect.score_size(CASE) == pytest.approx(np.tanh(1))


def test_non_finite_values_become_numbers_that_compare():
    got = without_nan({"x": row(np.nan, np.inf, -np.inf, 0.5), "y": row(1.0)})
    assert {name: array.ravel().tolist() for name, array in got.items()} == {"x": [-7, 7, -7, 0.5], "y": [1]}


def test_finite_names_the_first_value_that_is_not():
    trial, seen = trial_of(), {"context": row(1.0), D_KEYS: row(1.0, np.inf, np.nan)}
    trial.compare.finite(RIGHT)
    found = violation(trial.compare.finite, seen)
    assert (found.message, found.hazard) == ("the gradient of keys at [0, 0, 1] is inf", False)
    assert (found.key, found.got.shape) == (D_KEYS, (1, 1, 3))
    assert violation(trial.compare.finite, seen, "so ").message.startswith("so the gradient")


@pytest.mark.parametrize(
    ("case", "first_dtype", "got", "hazard"),
    [
        (HALF, "float32", row(np.inf, 1), True),
        (HALF, "float32", row(1.0), False),
        (HALF, "float32", None, False),
        (HALF, "float16", row(np.inf), False),
        (CASE, "float64", row(np.inf), False),
    ],
)
def test_overflow_is_a_hazard_only_in_a_further_half_dtype(case, first_dtype, got, hazard):
    found = violation(trial_of(case, dtypes=(first_dtype,)).fail, "wrong", got=got)
    assert (found.hazard, found.key) == (hazard, "")


def test_arrays_are_shown_as_the_subject_knows_them():
    def shown(name, *shape):
        return shown_axes(CAPABILITIES, name, np.zeros(shape))

    assert shown("weights", 1, 1, 3) == [(0, "B"), (2, "S")]
    assert shown("weights", 1, 2, 3) == [(0, "B"), (1, "T"), (2, "S")]
    assert shown("v", 1) == [(0, "A")]
    assert shown("weights", 3) == shown("lengths", 3) == [(0, "")]


def test_a_changed_argument_is_shown_before_and_after():
    trial = trial_of()
    trial.compare.unchanged(Observation(RIGHT))
    found = violation(trial.compare.unchanged, Observation(RIGHT, {"mask": (row(1), row(0))}))
    assert (found.message, found.key) == ("the call changed its argument `mask`", "`mask` after the call")
    assert (found.expected.item(), found.got.item()) == (1, 0)


def test_a_rerun_is_held_to_its_baseline():
    trial, request = trial_of(), Forward(reuse=True)
    expected = trial.baseline(CASE)
    trial.rerun(expected, CASE, "so ", request)
    assert trial.subject.calls[-2:] == [(CASE, Forward()), (CASE, request)]
    expected["context"].value[...] = 1
    found = violation(trial.rerun, expected, CASE, "so ")
    assert found.message == "so context[0, 0] is -0.3183, and should be 1"
