"""Helpers that the tests share."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
RIGHT = FIXTURES / "submissions" / "right"
HARNESS = Path(sys.executable).with_name("harness")


def harness(*arguments, **options):
    """Run the installed command."""
    command = [HARNESS, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False, **options)


def reported(*arguments, **options):
    """Run a command that takes --json. Gives the finished process and the report."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "report.json")
        done = harness(*arguments, "--json", file, **options)
        assert file.exists(), done.stdout + done.stderr
        return done, json.loads(file.read_text())


def edited(source, *edits):
    """`source` with each (find, replace) made, once."""
    for find, replace in edits:
        assert source.count(find) == 1, find
        source = source.replace(find, replace)
    return source


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")
    return path


def with_pitfalls(flavour, *faults):
    """The source of an implementation that shares no line with our references, and has these faults."""
    source = (FIXTURES / "submissions" / "pitfalls" / f"{flavour}_switchboard.py").read_text()
    return edited(source, ("FAULTS = set()", f"FAULTS = set({sorted(faults)})"))


def reference(flavour):
    return (ROOT / "impls" / "additive" / f"on_{flavour}.py").read_text()
