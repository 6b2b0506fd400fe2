import pytest
from support import RIGHT, statuses, with_pitfalls, write

from harness.base.errors import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings


def graded(warm, folder, settings, submission, only=None):
    assignment = load_assignment(write(folder / "assignment.toml", settings))
    with Grader(GradingSettings(assignment, only), warm) as grader:
        return grader.grade(submission)


@pytest.mark.parametrize(
    ("text", "key", "advice"),
    [
        ("treshold = 0.7", "treshold", "`threshold`"),
        ("[weights]\ntest = 1", "weights.test", "`tests`"),
        ("[limits]\nmemory = 100", "limits.memory", "`memory_mb`"),
        ('feedback = "hints"', "feedback", "`hint`"),
        ('flavour = "pytorch"', "flavour", "`torch`"),
        ("[checks]\nempty_row = 2", "checks.empty_row", "`empty-row`"),
        ('[tiers]\nscored = ["stale-prog"]', "tiers.scored", "`stale-proj`"),
        ('allowed_imports = ["tinylm.nn"]', "allowed_imports", "`tinyllm.nn`"),
        ('tiers = { off = ["required", "scored"] }', "tiers", "weights.tests = 0"),
        ("[deductions]\nrequire = 0.3", "deductions.require", "`required`"),
        ("[deductions]\nforward-e0c2 = 0.3", "deductions.forward-e0c2", "`deductions.unexplained`"),
        ("deductions.s01 = 0.3\nchecks.formula = 2", "deductions", 'scoring = "causes"'),
        ("threshold = 80", "threshold", "<= 1"),
        ("format = 2", "format", "Upgrade"),
        ("title = \u201cHW\u201d", "line 1", "curly quotes"),
    ],
)
def test_a_mistake_gets_the_file_the_key_and_the_fix(tmp_path, text, key, advice):
    with pytest.raises(UsageError) as raised:
        load_assignment(write(tmp_path / "hw.toml", text))
    assert all(part in str(raised.value) for part in ("hw.toml", key, advice))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_it_opens_however_it_was_saved(tmp_path, encoding):
    (path := tmp_path / "hw.toml").write_bytes('title = "Übung"\r\nthreshold = 0.5\r\n'.encode(encoding))
    assignment = load_assignment(path)
    assert (assignment.title, assignment.threshold) == ("Übung", 0.5)


def test_checks_can_be_weighted_or_left_out(warm, tmp_path):
    wrong = write(tmp_path / "work" / "additive.py", with_pitfalls("numpy", "s02"))
    heavy = graded(warm, tmp_path, "[checks]\nempty-row = 24", wrong)
    assert (heavy.score, heavy.passed) == (0.5, False)
    left_out = graded(warm, tmp_path, "[checks]\nempty-row = 0", wrong)
    assert (left_out.score, left_out.passed, "empty-row" in statuses(left_out)) == (1.0, True, False)


def test_missing_tests_cost_their_weight(warm, tmp_path):
    assert graded(warm, tmp_path, "", RIGHT / "tinyllm_plain.py").score == 0.6
    report = graded(warm, tmp_path, "weights = { code = 1, tests = 3 }", RIGHT / "tinyllm_plain.py")
    assert (report.score, report.passed, report.code.passed) == (0.25, False, True)


def test_a_private_seed_changes_the_values_and_not_the_verdict(warm, tmp_path):
    report = graded(warm, tmp_path, 'seed = "autumn"', RIGHT / "numpy_plain.py")
    assert report.passed
    assert "autumn" not in repr(report)
    wrong = write(tmp_path / "work" / "additive.py", with_pitfalls("numpy").replace("np.tanh(", "np.sin("))
    assert len({graded(warm, tmp_path, seed, wrong).fingerprint for seed in ("", "seed = 5")}) == 2


def test_the_assignment_and_not_the_submission_sets_the_flavour(warm, tmp_path):
    report = graded(warm, tmp_path, 'flavour = "tinyllm"', RIGHT / "numpy_plain.py", "code")
    assert not report.passed
    assert "looks like numpy" in str(report)
