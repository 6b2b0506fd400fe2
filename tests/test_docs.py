"""The manual's generated tables are fresh, its links resolve, and its tutorial prints what it shows."""

import os
import re
import runpy
import shutil
import subprocess

import hypothesis
import pytest
from support import HARNESS, ROOT, harness

from harness.properties.families import family_names

SCRIPT = runpy.run_path(str(ROOT / "scripts" / "update_docs.py"))
each_page = pytest.mark.parametrize("page", SCRIPT["pages"](), ids=lambda page: str(page.relative_to(ROOT)))


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def steady(output):
    """Without progress lines, or the counts and file names that a change of the source may move."""
    output = re.sub(r"(?m)^(Fuzzing with seed|\[\d+/\d+\]) .*\n", "", output)
    return re.sub(r"[\d,]+(?= trials)|[0-9a-f]{6}(?=\.json)", "N", output)


def verdicts(output):
    """What holds whichever cases are drawn."""
    return re.findall(r"(?m)^(?:FAILED|HAZARD|PASSED|  It behaves like).*", output)


@each_page
def test_generated_tables_are_fresh(page):
    text = page.read_text("utf-8")
    assert text == SCRIPT["updated"](text), "Run `python scripts/update_docs.py`."


@pytest.mark.parametrize("family", family_names())
def test_each_family_has_a_page_with_its_tables(family):
    text = (ROOT / "docs" / "families" / f"{family}.md").read_text("utf-8")
    regions = {found[2] for found in SCRIPT["REGION"].finditer(text)}
    assert regions == {f"{kind} {family}" for kind in ("options", "checks", "mutants")}


@each_page
def test_links_resolve(page):
    broken = []
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


@pytest.mark.parametrize(
    ("heading", "command", "example"),
    [("Scan a model", "scan", "small_gpt.py:make"), ("Grade a course", "grade", "student")],
)
def test_the_readme_shows_parts_of_real_reports(heading, command, example, tmp_path):
    done = harness(command, ROOT / "examples" / example, cwd=tmp_path)
    section = (ROOT / "README.md").read_text("utf-8").partition(f"## {heading}\n")[2]
    shown = section.partition("```text\n")[2].partition("```")[0]
    assert done.returncode == 1
    assert len(shown.splitlines()) > 5
    assert all(part in done.stdout for part in shown.split("...\n"))


def test_the_tutorial_shows_the_whole_output_of_each_command(tmp_path):
    folder = shutil.copytree(ROOT / "examples" / "tutorial", tmp_path / "tutorial")
    text = (ROOT / "docs" / "tutorial.md").read_text("utf-8")
    blocks = re.findall(r"(?s)```console\n(.*?)```", text)
    steps = [step.split("\n", 1) for block in blocks for step in re.split(r"(?m)^\$ ", block)[1:]]
    environment = os.environ | {"PATH": f"{HARNESS.parent}{os.pathsep}{os.environ['PATH']}", "COLUMNS": "80"}
    assert len(steps) >= 6
    draws_alike = f"Hypothesis {hypothesis.__version__}." in text
    for command, shown in steps:
        kept = verdicts if command.startswith("harness fuzz") and not draws_alike else steady
        done = subprocess.run(
            f"{command} 2>&1", shell=True, cwd=folder, env=environment, capture_output=True, text=True
        )
        assert kept(done.stdout) == kept(shown), command
        assert done.returncode == ("FAILED" in shown), command
