"""A family is new files only. The toy's folder stands in for harness/families/."""

import re
import subprocess
import sys

from support import FIXTURES, ROOT, edited, write

from harness.properties.families import family_names

TOY = FIXTURES / "toy"
WITH_THE_TOY = "import sys, harness.properties.families as f, harness.cli as c; f.__path__.append(sys.argv.pop(1)); c.main()"
BINDING = """family = "pooling"
target = "mine.py:pool"
call = ["keys:B,S,D", "keep_mask:B,S", "v:D"]
returns = ["context:B,D", "weights:B,S"]
"""


def harness(folder, *arguments):
    command = [sys.executable, "-c", WITH_THE_TOY, TOY, *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def test_it_is_fuzzed_diagnosed_and_checked(tmp_path):
    right = (TOY / "reference" / "on_numpy.py").read_text()
    write(tmp_path / "binding.toml", BINDING)
    write(tmp_path / "mine.py", right)
    assert harness(tmp_path, "fuzz", "binding.toml", "--examples", "12").returncode == 0
    write(tmp_path / "mine.py", edited(right, ("keys @ v", "keys @ -v")))
    assert "behaves like negated" in harness(tmp_path, "fuzz", "binding.toml", "--examples", "12").stdout
    assert "1 of 1 mutants killed" in harness(tmp_path, "mutants", "check", "--family", "pooling").stdout
    assert "row-independence" in harness(tmp_path, "checks", "--family", "pooling").stdout


def test_the_judge_the_workers_and_the_reports_name_no_family():
    names = re.compile(rf"\b({'|'.join(family_names())})\b(?!\()", re.IGNORECASE)
    sources = [
        path for part in ("judging", "workers", "reports") for path in (ROOT / "harness" / part).rglob("*.py")
    ]
    assert len(sources) > 20
    assert [path.name for path in sources if names.search(path.read_text())] == []
