"""How reliably faults are found and named: pairs of pitfalls, faults outside the catalogue, real faults."""

import argparse
import sys
import tempfile
from itertools import combinations
from pathlib import Path

from common import ROOT, verdict

from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.sandbox.server import Server

sys.path.insert(0, str(ROOT / "tests"))
from support import copy_of_module, fuzzed, real_faults, statuses, unlisted_faults, with_pitfalls, write

FAULTS = ["s01", "s02", "s03", "s04.read", "s04.scores", "s05", "s06", "s07", "s08.twice", "s08.after"]
# Each of these computes just what one pitfall alone does.
INDISTINGUISHABLE = [("s01", "s02"), ("s06", "s08.twice"), ("s06", "s08.after"), ("s08.twice", "s08.after")]
# Faults outside the catalogue that give the outputs of a pitfall in it, so that the name is right.
SAME_AS = {"forward-ignores-proj": ["proj-ignored"], "max-shift-includes-padding": ["renormalised"]}


def graded(grader, folder, source):
    report = grader.grade(write(folder / "work" / "additive.py", source))
    return report.passed, sorted(pitfall.id for pitfall in report.diagnosis)


def pairs(grader, folder):
    both = [pair for pair in combinations(FAULTS, 2) if pair not in INDISTINGUISHABLE]
    met = []
    for title, groups, least in (("pitfalls", [(fault,) for fault in FAULTS], 100), ("pairs", both, 90)):
        exact = 0
        for flavour in ("torch", "numpy"):
            for faults in groups:
                passed, named = graded(grader, folder, with_pitfalls(flavour, *faults))
                if not passed and named == sorted({fault.partition(".")[0] for fault in faults}):
                    exact += 1
                else:
                    print(f"  {flavour} {faults}: named {named}")
        name = f"{title} named exactly, {exact} of {2 * len(groups)}"
        met.append(verdict(name, 50 * exact / len(groups), "%", at_least=least))
    return all(met)


def unlisted(grader, folder):
    results = {name: graded(grader, folder, source) for name, source in unlisted_faults().items()}
    wrong = {name: result for name, result in results.items() if result != (False, SAME_AS.get(name, []))}
    return verdict(
        f"of {len(results)} unlisted faults, passed or misnamed {wrong or ''}", len(wrong), "", at_most=0
    )


def real(grader, folder):
    met = []
    for name, fault in real_faults().items():
        binding = copy_of_module(folder, "plain", (fault["find"], fault["replace"]))
        reports = (fuzzed(binding, grader.server, [fault["check"]], seed=seed) for seed in range(20))
        found = sum(statuses(report)[fault["check"]] == fault["status"] for report in reports)
        met.append(verdict(name, found, "seeds of 20", at_least=20))
    return all(met)


PARTS = {"pairs": pairs, "unlisted": unlisted, "real": real}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
parts = parser.parse_args().parts or PARTS
with (
    Server([FRAMEWORKS["torch"].backend]) as server,
    Grader(GradingSettings(Assignment(), "code"), server) as grader,
    tempfile.TemporaryDirectory() as scratch,
):
    results = [PARTS[part](grader, Path(scratch)) for part in parts]
sys.exit(not all(results))
