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


def behaviour(grader, folder, source):
    """What each check says of each stored case, with the first wrong number. No diagnosis comes into it."""
    (code,) = grader.code.values()
    with (
        grader.open(write(folder / "work" / "additive.py", source)) as submission,
        code.running(submission) as (runner, _),
    ):
        checks = [check for check in code.part.checks if not check.why_skipped(runner.capabilities)]
        seen = (
            runner.violation(c, case) for c in checks for case in code.corpus.cases(c, runner.capabilities)
        )
        return [violation and violation.message for violation in seen]


def pairs(grader, folder, options):
    catalogue, alone, raised, alike, total = load_catalogue(grader.folder.parts[0].family), [], 0, 0, 0
    for variant in catalogue.variants:
        if mutated := catalogue.mutated([variant], options.flavour):
            report = graded(grader, folder, mutated.source)
            alone.append((variant, mutated.source, report.score))
            print(f"  {variant.label}: {summary(report)}", flush=True)
    for first, second in list(combinations(alone, 2))[:: options.every]:
        variants, sources, scores = zip(first, second, strict=True)
        mutated = catalogue.mutated(variants, options.flavour)
        if not mutated or variants[0].mutant is variants[1].mutant:
            continue  # they edit the same text
        total, both = total + 1, graded(grader, folder, mutated.source)
        if both.score > min(scores):
            ours, *theirs = (behaviour(grader, folder, source) for source in (mutated.source, *sources))
            raised, alike = raised + (ours not in theirs), alike + (ours in theirs)
            labels = " + ".join(variant.label for variant in variants)
            print(f"  {labels}: {summary(both)}{', like one of them' * (ours in theirs)}", flush=True)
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
