"""Moodle's grading worksheet, as the site writes it and as Excel saves it."""

import csv
import io

import pytest
from generated_class import grades, sheet
from handins import write
from support import harness, with_pitfalls

from harness.base.errors import UsageError
from harness.grading.cohort.hand_in import HandIn
from harness.grading.cohort.submitters import Submitter
from harness.grading.cohort.worksheet import check_matches, read_worksheet

ENGLISH = """\
Identifier,Full name,Email address,Status,Grade,Maximum grade,Grade can be changed,Last modified (grade)
Participant 11,Student One,1@example.org,Submitted for grading,,20.00,Yes,-
Participant 12,Student Two,2@example.org,Submitted for grading,20.00,20.00,Yes,"Monday, 2 November 2026"
Participant 13,Student Three,3@example.org,Submitted for grading,,20.00,Yes,-
Participant 14,Student Four,4@example.org,No submission,7.00,20.00,Yes,-
"""
GERMAN = """\
ID,Vollständiger Name,ID-Nummer,Status,Gruppe,Bewertung,Bestwertung,Bewertung kann geändert werden,Feedback
Teilnehmer/in11,Jörg Eins,501,Abgegeben,Rot/Grün,"20,00","20,00",Ja,"gut; weiter
so"
Teilnehmer/in12,Anna Zwei,502,Abgegeben,Rot/Grün,"20,00","20,00",Ja,
Teilnehmer/in13,Ben Drei,503,Abgegeben,Standard-Gruppe,"20,00","20,00",Ja,5
"""
RUSSIAN = """\
Идентификатор,Полное имя,Статус,Оценка,Максимальная оценка,Оценка может быть изменена
Участник 11,{},Отправлено,,20,Да
"""


def moodle(*owners):
    return [HandIn(f"{name}_{id}", "moodle", [Submitter(name, id)]) for name, id in owners]


def cells(text):
    return list(csv.reader(io.StringIO(text, newline="")))


def saved(text, delimiter=",", encoding="utf-8-sig", above=""):
    stream = io.StringIO()
    csv.writer(stream, delimiter=delimiter).writerows([*cells(text), [""] * 4])
    return (above + stream.getvalue()).encode(encoding)


@pytest.fixture
def read(tmp_path):
    return lambda data, hand_ins: read_worksheet(write(tmp_path, {"w.csv": data}) / "w.csv", hand_ins)


@pytest.mark.parametrize(
    "form",
    [
        {},
        {"delimiter": ";", "above": "sep=;\r\n"},
        {"delimiter": "\t", "encoding": "utf-16"},
        {"encoding": "mac_roman"},
    ],
)
def test_only_the_grade_changes_in_any_language_and_form(form, read):
    hand_ins = moodle(("Eins Jo\u0308rg", "11"))
    worksheet = read(saved(GERMAN, **form), hand_ins)
    assert (worksheet.owners(hand_ins), worksheet.points(100)) == ({0: "Eins Jo\u0308rg_11"}, 20)
    expected = cells(GERMAN)
    expected[1][5] = "17,50"
    assert cells(worksheet.filled({0: 17.5}).decode("utf-8-sig")) == expected


@pytest.mark.parametrize(("name", "written"), [("Иван", "utf-8-sig"), ("Ivan", "cp1251")])
def test_a_code_page_is_converted_only_if_the_names_show_it(name, written, read):
    hand_ins = moodle((name, "11"))
    worksheet = read(saved(RUSSIAN.format(name), ";", "cp1251"), hand_ins)
    assert len(list(check_matches(worksheet, hand_ins))) == (written == "cp1251")
    assert cells(worksheet.filled({0: 3}).decode(written)) == cells(
        RUSSIAN.format(name).replace(",,", ",3.00,")
    )


def test_a_team_is_found_by_its_name_and_never_by_its_number(read):
    teams = moodle(("RotGrün", "13"), ("Standard-Gruppe", ""), ("Blau", "11"))
    worksheet = read(GERMAN, teams)
    assert worksheet.owners(teams) == {0: "RotGrün_13", 1: "RotGrün_13", 2: "Standard-Gruppe_"}
    assert "Blau_11" in next(check_matches(worksheet, teams))


def test_english_columns_may_be_in_any_order(read):
    text = "Full name,Maximum grade,Identifier,Grade\nStudent 1,20,Participant 11,"
    worksheet = read(text, [])
    assert (worksheet.owners(moodle(("Student 1", "11"))), worksheet.grade) == ({0: "Student 1_11"}, 3)


def test_blind_marking(read):
    text = "Identifier,Status,Grade,Maximum grade,Grade can be changed\nParticipant 11,Submitted,,20.00,Yes"
    assert read(text, []).owners(moodle(("Participant", "11"))) == {0: "Participant_11"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"PK\x03\x04", "not a CSV file"),
        ("", "no column of identifiers"),
        ("Student,ID,Section\nAnna,7,A", "no column of identifiers"),
        (ENGLISH.replace("Maximum grade", "Scale").replace("20.00", "Good"), "not on a scale"),
        (GERMAN, "No submission has a row"),
    ],
)
def test_an_unusable_worksheet_is_refused(data, cause, read):
    hand_ins = moodle(("Student One", "11"))
    with pytest.raises(UsageError, match=cause):
        list(check_matches(read(data, hand_ins), hand_ins))


def test_a_class_fills_in_its_worksheet_but_for_a_score_that_needs_review(tmp_path):
    right = with_pitfalls("numpy")
    files = {
        "Student One_11_assignsubmission_file/additive.py": right,
        "Student Two_12_assignsubmission_file/essay.pdf": "",
        "Student Three_13_assignsubmission_file/additive.py": f"import seaborn\n{right}",
        "Grades.csv": saved(ENGLISH),
    }
    source, out = write(tmp_path / "in", files), tmp_path / "out"
    done = harness("grade-class", source, "--out", out, "--jobs", 1, "--worksheet", source / "Grades.csv")
    assert done.returncode == 0, done.stderr
    assert [row["Grade"] for row in sheet(out / "moodle.csv")] == ["20.00", "0.00", "", "7.00"]
    assert [row["Attention"] for row in sheet(out / "canvas.csv")[1:]] == ["100.0", "", "0.0"]
    row = grades(out)["Student Three_13"]
    assert (row["status"], row["score"], "seaborn" in row["cause"]) == ("needs review", "0.0", True)
    assert "1 passed, 1 did not, 1 need review" in done.stdout
    assert "replaces a grade that the worksheet had: Student Two_12" in done.stdout
