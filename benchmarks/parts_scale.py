"""The cost of a class of three-part torch submissions. Linux only; run it on a quiet machine."""

import argparse
import csv
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import HARNESS, compile_source, grade_class, peak_memory_mb, timed, verdict, watched

from harness.assignments import BUILT_IN

ROUNDS = 3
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


def main(folder, size):
    compile_source()
    assignment = shutil.copytree(BUILT_IN / "transformer", folder / "assignment")
    (assignment / "assignment.toml").write_text(PARTS)
    options, solution, few = ("--assignment", assignment), assignment / "solution", size // 10
    # This also checks the solution, and fills the oracle's cache.
    peak = peak_memory_mb([HARNESS, "grade", solution, *options])
    met = [verdict("Peak memory of one submission", peak, "MB", at_most=768)]

    sample, count = write_class(folder / "sample", solution, 10), 10
    costs = [timed(grade_class(sample, folder / f"out-{n}", 1, *options), 1) for n in range(ROUNDS)]
    seconds, in_p = (median(cost.cpu for cost in each) / count for each in zip(*costs, strict=True))
    met.append(
        verdict(f"One in a class of {count}, with start-up, {seconds:.2f} s of CPU", in_p, "P", at_most=8)
    )

    peaks = []
    for count in (few, size):
        source, out = write_class(folder / f"class-{count}", solution, count), folder / f"grades-{count}"
        wall, peak = watched(grade_class(source, out, 2, *options))
        print(f"{count} submissions: {wall:.0f} s and {peak:.1f} MB.", flush=True)
        met.append(verdict("Submissions without full marks", not_full_marks(out, count), "", at_most=0))
        peaks.append(peak)
    # The sheets' rows are all that may grow.
    met.append(verdict(f"Memory, {size} against {few}", peaks[1] / peaks[0], "times", at_most=1.05))
    return all(met)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=400)
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary), parser.parse_args().size))
