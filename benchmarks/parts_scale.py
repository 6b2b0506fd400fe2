"""The cost of a class of three-part torch submissions. Linux only; run it on a quiet machine."""

import argparse
import csv
import json
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import HARNESS, compile_source, cost_of, grade_class, peak_memory_mb, timed, verdict, watched

from harness.assignments import BUILT_IN

PARTS = """solution = "solution"
parts = [
    { name = "positions", binding = "positions.toml" },
    { name = "sdpa", binding = "sdpa.toml" },
    { name = "mha", binding = "mha.toml" },
]
"""


def write_class(folder, solution, size):
    """Copies of the solution, no two with the same bytes."""
    for number in range(size):
        for file in shutil.copytree(solution, folder / f"student-{number:03}").glob("*.py"):
            file.write_text(f"{file.read_text()}\n# Student {number}\n")
    return folder


def not_full_marks(out, size):
    with (out / "grades.csv").open(encoding="utf-8-sig") as file:
        return size - sum(float(row["score"]) == 1 for row in csv.DictReader(file))


def cost(folder, assignment, count=10):
    options, solution = ("--assignment", assignment), assignment / "solution"
    # This also checks the solution, and fills the oracle's cache.
    peak = peak_memory_mb([HARNESS, "grade", solution, *options])
    met = [verdict("Peak memory of one submission", peak, "MB", at_most=768)]
    sample = write_class(folder / "sample", solution, count)
    costs = [timed(grade_class(sample, folder / f"out-{n}", 1, *options), 1) for n in range(OPTIONS.rounds)]
    seconds, in_p = (median(cost.cpu for cost in each) / count for each in zip(*costs, strict=True))
    name = f"One in a class of {count}, with start-up, {seconds:.2f} s of CPU"
    return [*met, verdict(name, in_p, "P", at_most=8)]


def memory(folder, assignment):
    met, peaks = [], []
    for file in (assignment / "cases").iterdir() if OPTIONS.few_cases else ():
        header, *rows = file.read_text().splitlines()
        first = {json.loads(row)[0]: row for row in reversed(rows)}
        file.write_text("\n".join([header, first["shapes"], first["formula"], first.get("gradients", "")]))
    # Or the first class alone would check the solution, and so seem to need more.
    cost_of([HARNESS, "grade", assignment / "solution", "--assignment", assignment])
    for count in (OPTIONS.size // 10, OPTIONS.size):
        source = write_class(folder / f"class-{count}", assignment / "solution", count)
        wall, peak = watched(grade_class(source, out := folder / f"{count}", 2, "--assignment", assignment))
        print(f"{count} submissions: {wall:.0f} s and {peak:.1f} MB.", flush=True)
        met.append(verdict("Submissions without full marks", not_full_marks(out, count), "", at_most=0))
        peaks.append(peak)
    # The sheets' rows are all that may grow.
    return [*met, verdict("Memory of the larger class", peaks[1] / peaks[0], "times", at_most=1.05)]


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--part", choices=["cost", "memory"], help="by default both")
parser.add_argument("--rounds", type=int, default=3)
parser.add_argument("--size", type=int, default=400)
parser.add_argument("--few-cases", action="store_true", help="measure memory on three cases a part")
OPTIONS = parser.parse_args()
compile_source()
with tempfile.TemporaryDirectory() as temporary:
    copy = shutil.copytree(BUILT_IN / "transformer", Path(temporary, "assignment"))
    (copy / "assignment.toml").write_text(PARTS)
    chosen = [part for part in (cost, memory) if OPTIONS.part in (None, part.__name__)]
    results = [each for part in chosen for each in part(Path(temporary), copy)]
sys.exit(not all(results))
