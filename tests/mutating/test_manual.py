"""Follows docs/mutants.md as a new instructor would."""

import re
import shlex

from support import FIXTURES, RIGHT, ROOT, edited, harness, reported, write

WALKTHROUGH = (
    (ROOT / "docs" / "mutants.md").read_text().split("## Add a mutant of a reference")[1].split("\n## ")[0]
)
SCALING = """

unscaled = AdditiveAttention.scores
AdditiveAttention.scores = lambda self, *a, **k: unscaled(self, *a, **k) / len(self.key.bias) ** 0.5
"""


def test_a_new_mutant_is_written_checked_counted_and_named(tmp_path):
    show, new, check, grade = (shlex.split(line) for line in re.findall("^harness (.*)", WALKTHROUGH, re.M))
    change = re.search("change `(.*?)` to `(.*?)`", WALKTHROUGH).groups()
    write(tmp_path / show[-1], edited(harness(*show[:-2]).stdout, change))
    assert "edits tinyllm and torch" in harness(*new, cwd=tmp_path).stdout

    checked = harness(*check, cwd=tmp_path)
    assert checked.returncode == 0, checked.stdout + checked.stderr
    assert "scaled-scores applies to tinyllm and torch, runs, and is killed by" in checked.stdout
    assert "It differs from every other mutant." in checked.stdout

    write(tmp_path / grade[-1], re.search("```toml\n(.*?)```", WALKTHROUGH, re.S)[1])
    write(tmp_path / grade[1] / "additive.py", (RIGHT / "tinyllm_plain.py").read_text() + SCALING)
    write(tmp_path / grade[1] / "test_additive.py", (FIXTURES / "suites/tinyllm/test_chapter.py").read_text())
    done, report = reported(*grade, cwd=tmp_path)
    assert "It behaves like scaled-scores" in done.stdout
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["scaled-scores"]
    result = next(mutant for mutant in report["mutation"]["mutants"] if mutant["id"] == "scaled-scores")
    assert (result["tier"], result["status"]) == ("scored", "killed")
