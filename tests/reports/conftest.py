import pytest
from support import FIXTURES, harness, with_pitfalls, write

from harness.reports.model import (
    Cause,
    CheckResult,
    CodeResult,
    DroppedTest,
    LayerResult,
    Location,
    MutantResult,
    MutationResult,
    Pitfall,
)
from harness.reports.report import Report


@pytest.fixture(scope="session")
def graded(tmp_path_factory):
    """The folder of a real grade's files. The code masks after the softmax, and the tests skip gradients."""
    folder = tmp_path_factory.mktemp("graded")
    suite = (FIXTURES / "suites" / "tinyllm" / "test_chapter.py").read_text()
    write(folder / "student-001" / "additive.py", with_pitfalls("tinyllm", "s01"))
    write(folder / "student-001" / "test_additive.py", suite.replace("def test_gradient", "def gradient"))
    files = ["--html", "report.html", "--junit", "report.xml", "--json", "report.json"]
    assert harness("grade", "student-001", *files, cwd=folder).returncode == 1
    return folder


@pytest.fixture(scope="session")
def hostile():
    """Markup and control characters, and a report with them wherever a submission can put text."""
    text = (
        "\"'><img src=x onerror=alert(1)><script>alert(1)</script>]]>&amp;{{ 7 }}\x00\x1b\u202e\udc80\uffff"
    )
    check = CheckResult(
        text, "failed", 1, text, text, text, location=Location(text, text, text), pitfalls=[text]
    )
    mutants = [MutantResult(text, "scored", "killed", [text], text), MutantResult(text, "scored", "survived")]
    mutants[1].title = mutants[1].hint = mutants[1].diff = text
    return text, Report(
        passed=False,
        score=0.0,
        subject=text,
        checks=[check, CheckResult("other", "failed", 1, text, saved=text)],
        layers=[LayerResult(text, "failed", text, [text])],
        diagnosis=[Pitfall(text, text, text, text)],
        mutation=MutationResult(
            0.5, False, mutants, message=text, valid_tests=1, dropped=[DroppedTest(text, text, text)]
        ),
        code=CodeResult(
            0.5, False, "causes", [Cause(text, text, text, text, 0.5, [Location(text, text, text)])]
        ),
        title=text,
        max_points=1,
        review=text,
        notes=[text],
        not_tested=[text],
        fingerprint="alike",
    )
