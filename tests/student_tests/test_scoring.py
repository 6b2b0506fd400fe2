from dataclasses import replace
from pathlib import Path

import msgspec
import pytest

from harness.base.errors import HarnessError, UsageError
from harness.grading.assignment import Assignment, Tiers
from harness.grading.intake.submission import open_submission
from harness.grading.student_tests import validation
from harness.grading.student_tests.graded_code import of_references
from harness.grading.student_tests.grading import grade_suite
from harness.mutants.mutant import Edit, Mutant
from harness.sandbox.server import Server

FIXTURES = Path(__file__).parents[1] / "fixtures/suites"
MASK_TEST = "def test_mask(): assert mask_is_right()"


def statuses(mutation):
    return {result.id: result.status for result in mutation.mutants}


def test_the_chapters_suite_passes_and_is_graded_the_same_twice(grade, chapter):
    first, second = (grade(files={"test_chapter.py": chapter}) for _ in range(2))
    assert first == second
    assert (first.passed, first.valid_tests, first.dropped) == (True, 7, [])
    assert all(result.killed_by for result in first.mutants if result.tier == "required")


def test_taking_turns_in_one_worker_gives_the_verdicts_of_new_workers(grade, chapter, catalogue, monkeypatch):
    # One of these mutants writes into the suite's constant mask, which must not harm the others.
    written = [mutant.id for mutant in catalogue.mutants if not mutant.generated]
    shared = grade(files={"test_chapter.py": chapter}, only=written)
    monkeypatch.setattr(validation.ValidatedSuite, "_can_share", lambda *_: False)
    assert statuses(grade(files={"test_chapter.py": chapter}, only=written)) == statuses(shared)


def test_without_its_gradient_test_the_suite_fails_on_s04(grade, chapter):
    mutation = grade(files={"test_chapter.py": chapter.replace("def test_gradient", "def gradient")})
    missed = [result for result in mutation.mutants if result.tier == "required" and not result.killed_by]
    assert [(result.id, result.status) for result in missed] == [("s04", "survived")]
    assert "gradient" in missed[0].hint
    assert not mutation.passed


def test_a_torch_suite_passes(grade):
    with Server() as server:
        suite = (FIXTURES / "torch/test_chapter.py").read_text()
        mutation = grade(files={"tests/test_chapter.py": suite}, flavour="torch", server=server)
    assert (mutation.passed, mutation.dropped) == (True, [])


def test_spawned_workers_give_the_same_grade(grade):
    with Server(fork=False) as server:
        assert grade(MASK_TEST, only=["s01", "s07"], server=server) == grade(MASK_TEST, only=["s01", "s07"])


def test_a_suite_with_no_assertion_scores_little(grade):
    mutation = grade("""
        def test_runs():
            layer = AdditiveAttention(2, 3, 5)
            query, keys = Tensor(np.ones((4, 2)), True), Tensor(np.ones((4, 6, 3)), True)
            for proj in (None, layer.project_keys(keys)):
                layer(query, keys, length_mask([6, 2, 1, 0], 6), proj)[0][0, 0].backward()
    """)
    assert mutation.valid_tests == 1
    assert mutation.score <= 0.2
    assert {result.status for result in mutation.mutants if result.tier == "required"} == {"survived"}


def test_a_mutant_needs_all_its_variants_killed(grade):
    body = """
        def test_the_read_reaches_the_keys():
            keys = Tensor([[[1.0]]], requires_grad=True)
            AdditiveAttention(1, 1, 1)(Tensor([[1.0]]), keys, [[True]])[0].backward()
            assert keys.grad.item() == pytest.approx(1)
    """
    (result,) = grade(body, only=["s04"], feedback="diff").mutants
    assert (result.status, result.killed_by) == ("survived", [])
    assert "self.key(keys.detach())" in result.diff


@pytest.mark.parametrize(
    ("files", "words"),
    [({}, "No tests were found"), ({"test_additive.py": "import additive"}, "hold no tests")],
)
def test_no_tests_score_zero_with_a_plain_message(grade, files, words):
    mutation = grade(files=files, threshold=0, tiers=Tiers(scored=("required",)))
    assert (mutation.score, mutation.passed) == (0, False)
    assert words in mutation.message


@pytest.mark.parametrize(
    ("settings", "score", "passed"),
    [
        ({}, 1 / 2, False),
        ({"threshold": 0.5}, 1 / 2, True),
        ({"threshold": 0.5, "tiers": Tiers(required=("float-mask",))}, 1 / 2, False),
        ({"tiers": Tiers(scored=("stretch",))}, 1 / 3, False),
        ({"tiers": Tiers(off=("scored",))}, 1, True),
    ],
)
def test_the_assignment_sets_the_tiers_and_the_threshold(grade, settings, score, passed):
    mutation = grade(MASK_TEST, only=["s07", "float-mask", "proj-ignored"], **settings)
    assert (mutation.score, mutation.passed) == (score, passed)


@pytest.mark.parametrize(("level", "shown"), [("count", 0), ("hint", 1), ("name", 3), ("diff", 4)])
def test_the_data_holds_only_what_the_feedback_level_reveals(grade, catalogue, level, shown):
    mutation = grade(MASK_TEST, only=["s04", "s07"], feedback=level)
    s04 = catalogue["s04"]
    secrets = [s04.test_hint, "s04", s04.title, "@ keys.detach()"]
    text = msgspec.json.encode(mutation).decode()
    assert [secret for secret in secrets if secret in text] == secrets[:shown]
    assert (mutation.killed, mutation.counted) == (1, 2)


@pytest.mark.parametrize(("edit", "error"), [("1 / 0\nclass ", HarnessError), ("class (", UsageError)])
def test_a_mutant_that_cannot_load_is_never_a_kill(catalogue, suite_server, edit, error):
    broken = Mutant("broken", "cannot load", (Edit("class ", edit),))
    catalogue = replace(catalogue, mutants=(broken,), files={"broken": Path("broken.toml")})
    with (
        open_submission(FIXTURES / "tinyllm", Assignment().folder.parts[0].layout) as submission,
        pytest.raises(error),
    ):
        grade_suite(submission, Assignment(), of_references(Assignment(), catalogue, "tinyllm"), suite_server)
