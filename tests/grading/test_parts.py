"""An assignment folder with parts, graded from its solution."""

import json
import shutil
from xml.etree import ElementTree

import pytest
from support import FIXTURES, edited, harness, reported, write

from harness.base.errors import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.cases import cases_of, store_cases
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import require_right_solution
from harness.reports.html import report_page
from harness.reports.json_file import report_json
from harness.reports.junit import report_junit

HOMEWORK = FIXTURES / "two_parts"
SINGLE, MULTI = ((HOMEWORK / "solution" / name).read_text() for name in ("single.py", "multi.py"))
STUB = "def attend(q, k, v, mask):\n    raise NotImplementedError\n"
UNSCALED = edited(SINGLE, (" / np.sqrt(q.shape[-1])", ""))
MERGED_WRONGLY = edited(MULTI, ("read.swapaxes(1, 2)", "read"))
RESULT = "return read.swapaxes(1, 2).reshape(x.shape) @ wo.T"


@pytest.fixture(scope="module")
def homework(warm):
    with Grader(GradingSettings(load_assignment(HOMEWORK)), warm) as grader:
        yield grader


@pytest.fixture
def hand_in(tmp_path):
    def handed_in(**files):
        for name, text in files.items():
            write(tmp_path / "work" / f"{name}.py", text)
        return tmp_path / "work"

    return handed_in


@pytest.fixture
def copy(tmp_path):
    """Of the folder, with each (file, find, replace) made."""

    def copied(*edits):
        folder = shutil.copytree(HOMEWORK, tmp_path / "hw", dirs_exist_ok=True)
        for name, *edit in edits:
            write(folder / name, edited((folder / name).read_text(), edit))
        return folder

    return copied


def scores(report):
    return [part.score for part in report.parts]


def test_each_part_has_its_own_score_and_diagnosis(hand_in, tmp_path):
    work = hand_in(single=SINGLE, multi=MERGED_WRONGLY)
    before = sorted(HOMEWORK.rglob("*"))
    files = ["--junit", tmp_path / "r.xml", "--save", tmp_path / "saved"]
    done, report = reported("grade", work, "--assignment", HOMEWORK, *files)
    assert (done.returncode, report["score"], sorted(HOMEWORK.rglob("*"))) == (1, 0.8125, before)
    assert [(p["name"], p["score"], p["passed"], p["diagnosis"]) for p in report["parts"]] == [
        ("attend", 1, True, []),
        ("heads", 0.75, False, ["heads-merged-by-reshape"]),
    ]
    assert done.stdout.index("Part heads: failed") < done.stdout.index("heads-merged-by-reshape")
    assert "Waived: " in done.stdout
    suites = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert [suite.get("failures") == "0" for suite in suites] == [True, False]
    (saved,) = (tmp_path / "saved").iterdir()
    assert harness("replay", saved).returncode == 1
    hand_in(multi=MULTI)
    assert harness("replay", saved).returncode == 0


@pytest.mark.parametrize(
    ("files", "first"),
    [
        ({"single": STUB, "multi": MULTI}, 0),
        ({"single": UNSCALED, "multi": MULTI}, 0.75),
        ({"single": "def attend(:", "multi": MULTI}, 0),
        ({"multi": MULTI}, 0),
        ({"both": STUB + MULTI.partition("\n")[2]}, 0),
    ],
    ids=["stub", "pitfall", "syntax error", "absent", "one file"],
)
def test_the_solution_stands_in_for_a_wrong_earlier_part(homework, hand_in, files, first):
    report = homework.grade(hand_in(**files))
    assert (scores(report), report.parts[1].stand_ins, report.passed) == ([first, 1], ["attend"], False)
    assert "the instructor's attend in place of yours" in report_page(report).replace("&#39;", "'")


def test_only_the_instructor_is_offered_another_binding(homework, hand_in):
    report = homework.grade(hand_in(single=UNSCALED, multi=MULTI))
    assert report.diagnosis[0].hint == "Divide the scores by the square root of one head's width."
    assert "set scale = 1" in homework.full_report(hand_in()).diagnosis[0].hint


def test_one_line_that_raises_with_two_messages_is_one_cause(homework, hand_in):
    unpacking = edited(MULTI, (RESULT, f"first, second = x\n    {RESULT}"))
    report = homework.grade(hand_in(single=SINGLE, multi=unpacking))
    assert [cause.title for cause in report.code.causes] == ["the code stops with an error"]


def test_trying_out_a_stub_at_the_top_level_costs_no_other_part(homework, hand_in):
    later = "def multi_head(*arguments):\n    raise NotImplementedError\n"
    trial = "out = multi_head(\n    1)\nprint(out.shape)\nassert out.any()\n"
    assert scores(homework.grade(hand_in(both=SINGLE + later + trial))) == [1, 0]


def test_stand_ins_can_be_turned_off(warm, copy, hand_in):
    folder = copy(("assignment.toml", "title =", "stand_in = false\ntitle ="))
    with Grader(GradingSettings(load_assignment(folder)), warm) as grader:
        assert scores(grader.grade(hand_in(single=STUB, multi=MULTI))) == [0, 0]


def test_nothing_of_a_stand_in_reaches_the_student(homework, hand_in):
    telling = (
        "if x.shape[1] == 1:\n        raise ValueError(attend.__globals__['softmax'].__code__.co_varnames)"
    )
    report = homework.grade(hand_in(single=STUB, multi=edited(MULTI, (RESULT, f"{telling}\n    {RESULT}"))))
    assert report.parts[1].stand_ins
    assert 0 < report.parts[1].score < 1
    assert "private_scores" not in report_json(report) + report_page(report) + report_junit(report)


def test_a_stand_in_brings_no_later_part_with_it(homework, hand_in):
    borrowing = """from single import attend
def multi_head(*arguments):
    return attend and __stand_in__("multi").multi_head(*arguments)
"""
    assert scores(homework.grade(hand_in(single=STUB, multi=borrowing))) == [0, 0]


@pytest.mark.parametrize(
    "result",
    ["x", "x * 0", "x * float('nan')", "x @ wq.T @ wo.T", "(x * 0 + x.mean(1, keepdims=True)) @ wv.T @ wo.T"],
)
def test_self_attention_that_attends_to_nothing_gets_0(homework, hand_in, result):
    report = homework.grade(hand_in(single=SINGLE, multi=edited(MULTI, (RESULT, f"return {result}"))))
    assert scores(report) == [1, 0]


def test_code_that_the_binding_does_not_fit_is_the_students_failure(homework, hand_in):
    report = homework.grade(hand_in(single=SINGLE, multi=edited(MULTI, (", heads):", "):"))))
    assert scores(report) == [1, 0]
    assert "Wq" in str(report)


@pytest.mark.parametrize("command", ["grade", "grade-class", "diff"])
def test_a_wrong_solution_stops_the_command(copy, hand_in, tmp_path, command):
    folder = copy(("solution/multi.py", "read.swapaxes(1, 2)", "read"))
    out = ["--out", tmp_path / "grades"] if command == "grade-class" else []
    done = harness(command, hand_in(single=SINGLE, multi=MULTI), "--assignment", folder, *out)
    assert (done.returncode, done.stdout, list(tmp_path.rglob("*.csv"))) == (2, "", [])
    assert all(text in done.stderr for text in ("the solution fails", "Part heads", "merged-by-reshape"))


def test_a_solution_is_checked_again_when_it_changes(copy, warm):
    require_right_solution(GradingSettings(load_assignment(copy())), warm)
    with pytest.raises(UsageError, match="Part heads"):
        require_right_solution(GradingSettings(load_assignment(copy(("heads.toml", ', "H"]', "]")))), warm)


@pytest.mark.parametrize(
    ("edit", "advice"),
    [
        (("assignment.toml", '"solution"', '"solutions"'), "does not exist"),
        (("assignment.toml", '"solution"', '"."'), "a folder of its own"),
        (("assignment.toml", '"heads.toml"', '"head.toml"'), "head.toml"),
        (("assignment.toml", 'name = "heads"', 'name = "Attend"'), "two parts"),
        (("assignment.toml", 'name = "heads"', 'name = "../heads"'), "cannot be called"),
        (("assignment.toml", "weight", "wieght"), "`weight`"),
        (("heads.toml", '"multi_head"', '"multihead"'), "has no `multihead`"),
        (("attend.toml", "single.py", "singel.py"), "single.py"),
        (("attend.toml", '"sdpa"', '"spda"'), "`sdpa`"),
        (("attend.toml", "empty-row", "empty-rows"), "`empty-row`"),
        (("attend.toml", "checks =", 'supplied = ["util.py"]\nchecks ='), "util.py does not exist"),
    ],
)
def test_a_mistake_in_the_folder_is_named(copy, edit, advice):
    with pytest.raises(UsageError, match=advice):
        load_assignment(copy(edit))


def test_stored_cases_are_used_until_the_binding_changes(copy):
    assignment = load_assignment(copy())
    part = assignment.folder.parts[0]
    drawn = cases_of(part)
    assert (len(store_cases(assignment)), store_cases(assignment)) == (2, [])
    assert cases_of(part) == (drawn.rows, True, False)
    header, first, *_ = part.cases.read_text().splitlines()
    part.cases.write_bytes(f"\ufeff{header}\r\n{first}\r\n".encode())
    assert cases_of(part).rows == drawn.rows[:1]
    waived = load_assignment(copy(("attend.toml", "empty-row", "huge-padding")))
    assert cases_of(waived.folder.parts[0]).rows == drawn.rows[:1]
    narrowed = load_assignment(copy(("attend.toml", "checks =", "sizes = { D = 2 }\nchecks =")))
    again = cases_of(narrowed.folder.parts[0])
    assert (again.stale, {recipe.sizes["D"] for _, recipe in again.rows}) == (True, {2})
    write(part.cases, json.dumps(json.loads(header) | {"format": 2}))
    with pytest.raises(UsageError, match="Upgrade"):
        cases_of(part)


def test_diff_shows_the_solution_only_beside_code_that_passes(hand_in):
    wrong = harness(
        "diff", hand_in(single=UNSCALED.replace("private_", ""), multi=MULTI), "--assignment", HOMEWORK
    )
    right = harness("diff", hand_in(single=SINGLE.replace("private_", "")), "--assignment", HOMEWORK)
    assert [(done.returncode, "private_scores" in done.stdout) for done in (wrong, right)] == [
        (1, False),
        (0, True),
    ]
