"""Whether scores follow causes: over the built-in mutants, their pairs, and faults outside the catalogue."""

import argparse
import sys
import tempfile
from collections import Counter
from itertools import combinations
from pathlib import Path

from common import ROOT, verdict

from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.mutants.catalogue import load_catalogue
from harness.sandbox.server import Server

sys.path.insert(0, str(ROOT / "tests"))
from support import unlisted_faults, write


def graded(grader, folder, source):
    return grader.grade(write(folder / "work" / "additive.py", source))


def summary(report):
    return f"{report.score:.2f} {[cause.id for cause in report.code.causes]}"


def behaviour(report):
    """What the code did on the corpus, as far as a report shows it: the failures and the smallest inputs."""
    return [(check.status, check.message, check.example) for check in report.checks]


def pairs(grader, folder, options):
    catalogue, alone, raised, alike, total = load_catalogue(grader.family), {}, 0, 0, 0
    for variant in catalogue.variants:
        if mutated := catalogue.mutated([variant], options.flavour):
            alone[variant] = graded(grader, folder, mutated.source)
            print(f"  {variant.label}: {summary(alone[variant])}", flush=True)
    for pair in list(combinations(alone, 2))[:: options.every]:
        if pair[0].mutant is pair[1].mutant or not (mutated := catalogue.mutated(pair, options.flavour)):
            continue  # they edit the same text
        total, both = total + 1, graded(grader, folder, mutated.source)
        if both.score > min(alone[variant].score for variant in pair):
            same = any(behaviour(both) == behaviour(alone[variant]) for variant in pair)
            raised, alike = raised + (not same), alike + same
            print(
                f"  {pair[0].label} + {pair[1].label}: {summary(both)}{', like one of them' * same}",
                flush=True,
            )
    name = (
        f"of {total} pairs, those that score above one of their mutants ({alike} more behave like the other)"
    )
    return verdict(name, raised, "", at_most=0)


def unlisted(grader, folder, _):
    reports = {name: graded(grader, folder, source) for name, source in unlisted_faults().items()}
    print(f"  scores: {sorted(Counter(report.score for report in reports.values()).items())}")
    odd = {name: r for name, r in reports.items() if len(r.code.causes) != 1 or not 0 < r.score < 1}
    for name, report in odd.items():
        print(f"  {name}: {summary(report)}")
    return verdict(
        f"of {len(reports)} single faults, those not charged as one cause", len(odd), "", at_most=0
    )


PARTS = {"pairs": pairs, "unlisted": unlisted}
parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}; by default all")
parser.add_argument("--flavour", choices=["tinyllm", "torch"], default="tinyllm")
parser.add_argument("--every", type=int, default=1, metavar="N", help="grade only every Nth pair")
options = parser.parse_args()
with (
    Server([FRAMEWORKS["torch"].backend]) as server,
    Grader(GradingSettings(Assignment(), "code"), server) as grader,
    tempfile.TemporaryDirectory() as scratch,
):
    results = [PARTS[part](grader, Path(scratch), options) for part in options.parts or PARTS]
sys.exit(not all(results))
