"""Helpers that the tests share."""

import dataclasses
import json
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.target import read_target
from harness.reports.words import has_own_cause

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests" / "fixtures"
RIGHT = FIXTURES / "submissions" / "right"
MODULES = FIXTURES / "modules"
HARNESS = Path(sys.executable).with_name("harness")


def harness(*arguments, large=False, **options):
    """Run the installed command. `fuzz` leaves out real sizes, unless it is given --max-length or `large`."""
    if arguments[:1] == ("fuzz",) and "--max-length" not in arguments and not large:
        arguments += ("--max-length", 0)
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


def unlisted_faults():
    """The source of each wrong implementation whose fault is not in the catalogue, by name."""
    faults = tomllib.loads((FIXTURES / "submissions" / "unlisted.toml").read_text())["fault"]
    return {f["name"]: edited((RIGHT / f["base"]).read_text(), (f["find"], f["replace"])) for f in faults}


def real_faults():
    return tomllib.loads((FIXTURES / "real_faults.toml").read_text())


def copy_of_module(folder, binding, *edits):
    """Copies a binding of fixtures/modules and its code, with `edits` made in the code."""
    text = (MODULES / f"{binding}.toml").read_text()
    code = tomllib.loads(text)["target"].partition(":")[0]
    write(folder / code, edited((MODULES / code).read_text(), *edits))
    return write(folder / f"{binding}.toml", text)


def fuzzed(target, server, checks=None, family=None, **settings):
    """Fuzz in this process. Each check draws from its own seed, so leaving some out changes no other."""
    found = read_target(str(target), family)
    kept = tuple(check for check in found.family.listed_checks if checks is None or check.id in checks)
    found = dataclasses.replace(found, family=dataclasses.replace(found.family, listed_checks=kept))
    return fuzz_target(found, FuzzSettings(**{"seed": 0, "max_length": 0, **settings}), warm=server)


def statuses(report):
    return {check.id: check.status for check in report.checks}


def own_causes(report):
    """The checks that are reported in full."""
    return [check for check in report.checks if has_own_cause(check)]
