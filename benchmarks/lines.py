"""How often the lines that a report shows include the one where the fault was written in."""

import argparse
import statistics
import sys
import tempfile
import tomllib
from collections import Counter
from pathlib import Path

from common import ROOT, verdict

from harness.calling import SUBJECT_WORKER
from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.sandbox.server import Server

sys.path.insert(0, str(ROOT / "tests"))
from mutated_styles import STYLES, SUBMISSIONS, mutants_of, with_edits


def unlisted():
    faults = tomllib.loads((SUBMISSIONS / "unlisted.toml").read_text())["fault"]
    return {f["name"]: with_edits(f"right/{f['base']}", [f["find"], f["replace"]]) for f in faults}


def measure(grader, group, faults):
    """The outcome and the number of lines of each fault's report."""
    results = []
    for name, mutated in faults.items():
        with tempfile.TemporaryDirectory() as folder:
            report = grader.grade(mutated.saved(Path(folder)))
        if report.passed:
            sys.exit(f"{group} {name} passes its grade, so it has no fault to find.")
        shown = {(each.file, each.line): each for cause in report.code.causes for each in cause.lines}
        is_hit = len(shown) <= 5 and any(map(mutated.is_edited, shown.values()))
        results.append(("hit" if is_hit else "wrong" if shown else "none", len(shown)))
        if not is_hit:
            causes = [cause.id for cause in report.code.causes]
            print(f"  {name}: {results[-1][0]}, for {causes}: lines {[line for _, line in shown]}")
    return summary(group, results)


def summary(title, results):
    counts = Counter(outcome for outcome, _ in results)
    mean = statistics.mean([count for _, count in results if count] or [0])
    figures = f"{counts['hit']} hits, {counts['none']} with none shown, {counts['wrong']} with wrong lines"
    print(f"{title}: of {len(results)}, {figures}; {mean:.1f} lines where any are shown", flush=True)
    return results


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("groups", nargs="*", help=f"any of {', '.join(STYLES)}, unlisted; by default all")
groups = parser.parse_args().groups or [*STYLES, "unlisted"]
with (
    Server([SUBJECT_WORKER, FRAMEWORKS["torch"].backend]) as server,
    Grader(GradingSettings(Assignment(), "code"), server) as grader,
):
    styles = [group for group in groups if group != "unlisted"]
    built_in = [result for style in styles for result in measure(grader, style, mutants_of(style))]
    if "unlisted" in groups:
        measure(grader, "faults outside the catalogue", unlisted())
if built_in:
    hits = sum(outcome == "hit" for outcome, _ in summary("built-in mutants", built_in))
    sys.exit(not verdict("the edited line is shown", 100 * hits / len(built_in), "%", at_least=80))
