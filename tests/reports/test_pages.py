"""The pages, as Chromium draws them."""

import html
import json
import os
import re
import shutil
import subprocess
import weakref
from pathlib import Path

import pytest
from msgspec.structs import replace
from support import FIXTURES, harness, with_pitfalls, write

from harness.reports.class_tally import ClassEntry
from harness.reports.html import class_page, report_page
from harness.reports.json_file import read_report
from harness.reports.model import Pitfall
from harness.reports.report import Report

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
    "--dump-dom",
]
PHONE_WIDTH = 380


def a_class(report):
    unnamed = replace(report, diagnosis=[], fingerprint="alike")
    also = Pitfall("s06", "there is no tanh")
    reports = [
        replace(report, score=0.3),
        replace(report, score=0.38, diagnosis=[also, *report.diagnosis]),
        replace(unnamed, score=0.7),
        replace(unnamed, score=0.0, mutation=replace(report.mutation, valid_tests=0)),
        replace(unnamed, score=0.3, fingerprint="alone", review="We lack seaborn."),
        Report(passed=True, score=1.0),
    ]
    yield from (ClassEntry(f"student-00{at}", each, "", "report.html") for at, each in enumerate(reports))
    yield ClassEntry("student-006", None, "The zip is damaged.", None)


@pytest.fixture(scope="module")
def pages(graded, hostile):
    """One start of the browser opens them all."""
    text, report = hostile
    module = write(graded / "model.py", with_pitfalls("numpy", "s02"))
    harness("fuzz", module, "--seed", 7, "--examples", 150, "--html", "fuzz.html", cwd=graded)
    write(graded / "class.html", class_page("Week 4", a_class(read_report(graded / "report.json"))))
    write(graded / "empty.html", class_page("Week 4", []))
    write(graded / "hostile.html", report_page(report))
    write(graded / "scan.html", report_page(read_report(FIXTURES / "formats" / "report-1-scan.json")))
    entries = [ClassEntry(text, each, text, "javascript:alert(1)#" + text) for each in (report, report, None)]
    write(graded / "hostile-class.html", class_page(text, entries))
    frames = [
        f'<iframe name="{p.stem}" src="{p.name}" width="{PHONE_WIDTH}"></iframe>'
        for p in graded.glob("*.html")
    ]
    inspector = write(
        graded / "all.htm", Path(__file__).with_name("inspector.html").read_text() + "".join(frames)
    )
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    assert browser, "These tests need Chromium on PATH."
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *FLAGS, *as_root, f"--user-data-dir={graded / 'profile'}", inspector.as_uri()]
    dumped = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=300, check=True).stdout
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dumped, re.S)[1]))


@pytest.mark.parametrize("name", ["report", "fuzz", "scan", "class", "empty", "hostile", "hostile-class"])
def test_a_page_runs_nothing_fetches_nothing_and_fits_a_phone(pages, name):
    page = pages[name]
    assert "h1" in page["tags"]
    assert not {"script", "img", "link", "iframe"} & set(page["tags"])
    assert not [attribute for attribute in page["attributes"] if re.match("on|src", attribute)]
    assert all(link.startswith("file:") for link in page["links"])
    assert (page["fetched"], page["overflows"]) == (0, False)


@pytest.mark.parametrize("name", ["hostile", "hostile-class"])
def test_hostile_text_is_shown_as_it_was_typed(pages, hostile, name):
    shown = hostile[0].partition("\x00")[0] + r"\x00\x1b\u202e\udc80\uffff"
    assert pages[name]["text"].count(shown) > 8


def test_heat_maps_shade_the_weights_and_mark_padding_and_errors(pages, graded):
    weights = next(c.example.weights for c in read_report(graded / "report.json").checks if c.example)
    expected, actual = pages["report"]["heat"][:2]
    for cells, values in ((expected, weights.expected[0]), (actual, weights.got[0])):
        assert [float(cell["text"]) for cell in cells] == pytest.approx(values, abs=1e-3)
        assert [not cell["hatched"] for cell in cells] == weights.readable[0]
    real = weights.readable[0].index(True)
    assert expected[real]["shade"] > actual[real]["shade"] > expected[1 - real]["shade"]
    assert [cell["outlined"] for cell in actual] == weights.readable[0]
    assert "It behaves like s01" in pages["report"]["text"]


def test_a_scan_page_groups_its_layers_and_maps_which_token_reaches_which(pages):
    page = pages["scan"]
    assert [row[0] for row in page["layers"]] == ["blocks.{0,2}.attn", "blocks.1.attn"]
    expected, got = page["reach"][:2]
    places = [(query, key) for query in range(8) for key in range(8)]
    assert [cell["filled"] for cell in expected] == [key <= query for query, key in places]
    assert [cell["filled"] for cell in got] == [key <= query + 1 for query, key in places]
    assert [cell["outlined"] for cell in got] == [key == query + 1 for query, key in places]


def test_the_kill_matrix_marks_each_killer(pages, graded):
    page, mutants = pages["report"], read_report(graded / "report.json").mutation.mutants
    for mutant, (name, tier, status, *marks) in zip(mutants, page["matrix"], strict=True):
        assert name.startswith(mutant.title if mutant.generated else mutant.id)
        assert (tier, status) == (mutant.tier, mutant.status)
        assert {test for test, mark in zip(page["tests"], marks, strict=True) if mark} == set(
            mutant.killed_by
        )
        assert mutant.hint in name


def test_a_students_page_opens_with_the_points_and_the_arithmetic(pages, graded):
    page, report = pages["report"], read_report(graded / "report.json")
    assert page["headings"][:3] == [
        "Attention: student-001",
        "Code",
        "Cause 1 (-0.25): the mask is applied after the softmax",
    ]
    assert [value for value, _ in page["deductions"]] == ["1.00", "-0.25", "0.75"]
    assert f"{round(100 * report.score, 2):g} of 100" in page["text"]
    assert "0.6 x code 0.75 + 0.4 x tests" in page["text"]
    assert len(re.search("Also affects: .*", page["text"])[0].split(",")) <= 5


def test_the_class_page_opens_with_what_needs_an_eye(pages):
    page = pages["class"]
    assert page["headings"][1] == "For your attention"
    assert [row[:2] for row in page["attention"]] == [
        ["student-004", "needs review"],
        ["student-003", "failed"],
        ["student-006", "ungraded"],
    ]
    tiers = [name.split()[-1] for name, *_ in page["missed"]]
    assert tiers == sorted(tiers)  # required, then scored
    assert "stretch" not in tiers


def test_a_fuzz_page_has_its_seed_and_hazards_and_no_score(pages):
    text = pages["fuzz"]["text"]
    assert "seed 7" in text
    assert "hazard empty-row" in text
    assert "score 0" not in text


def test_the_class_page_counts_scores_pitfalls_misses_and_groups(pages):
    page = pages["class"]
    counts = [3 * height / max(page["columns"]) for height in page["columns"]]
    assert counts == pytest.approx([1, 0, 0, 3, 0, 0, 0, 1, 0, 1], abs=0.02)
    assert [(name.split()[0], count) for name, count, _ in page["pitfalls"]] == [
        ("s01", "2 of 6"),
        ("s06", "1 of 6"),
    ]
    assert page["bars"][0] == pytest.approx(2 * page["bars"][1], rel=0.05)
    missed = {name.split()[0]: count for name, count, _ in page["missed"]}
    assert (missed["s04"], missed.get("s01")) == ("4 of 4", None)
    assert page["groups"] == [["student-002", "student-003"]]
    assert page["submissions"][-1] == ["student-006", "ungraded", "", "", "", "The zip is damaged."]
    assert "Median score\n0.34" in page["text"]


def test_the_class_page_lets_go_of_each_report():
    class Watched(Report, weakref=True):
        pass

    watched = []

    def entries():
        for at in range(10):
            assert sum(reference() is not None for reference in watched) <= 1
            report = Watched(passed=False, score=0.5, fingerprint="alike")
            watched.append(weakref.ref(report))
            yield ClassEntry(f"student-00{at}", report)

    assert "student-009" in class_page("Week 4", entries())
