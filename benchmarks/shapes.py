"""Grades right and wrong submissions to each example assignment, and counts the verdicts."""

import argparse
import sys
import tempfile
from pathlib import Path

from common import ROOT, verdict

from harness.calling import SUBJECT_WORKER
from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.sandbox.server import Server

sys.path.insert(0, str(ROOT / "tests"))
from shapes import EXAMPLES, SHAPES, right_ones, save_wrong, toml_lines, wrong_ones


def graded(grader, name, folder):
    report = grader.grade(folder)
    lost = [f"{part.name} {part.score:.2f} {part.diagnosis}" for part in report.parts if not part.passed]
    print(f"  {name}: {', '.join(lost) or 'full marks'}", flush=True)
    return report


def counted(shape, server, scratch):
    print(shape)
    with Grader(GradingSettings(load_assignment(EXAMPLES / shape), "code"), server) as grader:
        right = [graded(grader, name, folder) for name, folder in right_ones(shape).items()]
        broken = []
        for name, fault in wrong_ones(shape).items():
            report = graded(grader, name, save_wrong(shape, name, scratch))
            broken += [part for part in report.parts if part.name == fault["part"]]
        lines = toml_lines(shape) / len(grader.folder.parts)
    full = sum(report.passed and report.score == 1 for report in right)
    failed, named = [part for part in broken if not part.passed], [part for part in broken if part.diagnosis]
    return all(
        [
            verdict("TOML", lines, "lines a part", at_most=30),
            verdict("right, with full marks", full, f"of {len(right)}", at_least=max(6, len(right))),
            verdict("wrong, and failed", len(failed), f"of {len(broken)}", at_least=max(8, len(broken))),
            verdict("wrong, and named", len(named), f"of {len(broken)}", at_least=6),
        ]
    )


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shapes", nargs="*", help=f"any of {', '.join(SHAPES)}; by default all")
shapes = parser.parse_args().shapes or SHAPES
with (
    Server([SUBJECT_WORKER, FRAMEWORKS["torch"].backend]) as server,
    tempfile.TemporaryDirectory() as scratch,
):
    results = [counted(shape, server, Path(scratch)) for shape in shapes]
sys.exit(not all(results))
