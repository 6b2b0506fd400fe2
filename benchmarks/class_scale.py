"""Grades a generated class, and checks its grades, time and memory. Linux only; run it on a quiet machine."""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

from common import HARNESS, ROOT, grade_class, peak_memory_mb, timed, verdict, watched

sys.path.insert(0, str(ROOT / "tests"))
from generated_class import CYCLE, grades, right_submission, untimed, write_class
from handins import write

ROUNDS = 3


def differs_alone(source, out, row, options):
    name = row["submission"]
    file = out.with_name(f"{name}.alone")
    done = subprocess.run(
        [HARNESS, "grade", source / name, "--json", file, *options], capture_output=True, text=True
    )
    if done.returncode == 2:
        return (row["score"], f"Error: {row['cause']}") != ("0.0", done.stderr.strip())
    alone = json.loads(file.read_text())
    in_class = json.loads((out / row["feedback"]).with_suffix(".json").read_text())
    return untimed(alone) != untimed(in_class) or float(row["score"]) != alone["score"]


def one_submission(folder, count):
    met = []
    for flavour in ("tinyllm", "torch"):  # this also fills the oracle's cache
        work = write(folder / flavour, right_submission(0, flavour))
        peak = peak_memory_mb([HARNESS, "grade", work])
        met.append(verdict(f"Peak memory of one {flavour} submission", peak, "MB", at_most=768))
    for number in range(count):
        write(folder / "right" / f"student-{number:03}", right_submission(number))
    costs = []
    for _ in range(ROUNDS):
        shutil.rmtree(folder / "right-out", ignore_errors=True)
        costs.append(
            [cost.cpu / count for cost in timed(grade_class(folder / "right", folder / "right-out", 2), 1)]
        )
    failed = sum(row["passed"] != "true" for row in grades(folder / "right-out").values())
    met.append(verdict("Right submissions that did not pass", failed, "", at_most=0))
    seconds, in_p = map(median, zip(*costs, strict=True))
    return [
        *met,
        verdict(f"Both parts of a tinyllm submission, {seconds:.2f} s of CPU", in_p, "P", at_most=4),
    ]


def with_short_limit(folder):
    return "--assignment", write(folder, {"a.toml": "[limits]\nseconds = 2"}) / "a.toml"


def two_jobs_against_one(folder, size):
    """They take turns, since a machine's speed drifts."""
    write_class(folder / "medium", size)
    ratios = []
    for turn in range(ROUNDS):
        one, two = (
            watched(
                grade_class(folder / "medium", folder / f"{turn}-{jobs}", jobs, *with_short_limit(folder))
            )[0]
            for jobs in (1, 2)
        )
        print(f"{size} submissions: {one:.1f} s with one job, {two:.1f} s with two.", flush=True)
        ratios.append(one / two)
    return [verdict("Two jobs against one", median(ratios), "times as fast", at_least=1.7)]


def whole_class(folder, size, small, alone):
    options = with_short_limit(folder)
    write_class(folder / "small", small)
    small_seconds, small_mb = watched(grade_class(folder / "small", folder / "small-out", 2, *options))
    print(f"{small} submissions: {small_seconds:.1f} s and {small_mb:.0f} MB.")

    source, out = folder / "large", folder / "out"
    expected = write_class(source, size)
    command = grade_class(source, out, 2, *options)
    halfway = out / "results" / f"student-{size // 2:03}.json"
    runs = [watched(command, stop=halfway.exists), watched(command)]
    seconds, large_mb = sum(run[0] for run in runs), max(run[1] for run in runs)
    print(f"{size} submissions, killed halfway and resumed: {seconds:.1f} s and {large_mb:.0f} MB.")
    growth = (seconds / size) / (small_seconds / small)
    met = [verdict(f"Time for each submission, {size} against {small}", growth, "times", at_most=1.2)]
    met.append(verdict(f"Memory, {size} against {small}", large_mb / small_mb, "times", at_most=1.2))

    rows = grades(out)
    wrong = [
        name for name, passes in expected.items() if rows.get(name, {}).get("passed") != str(passes).lower()
    ]
    wrong += [name for name, row in grades(folder / "small-out").items() if rows.get(name) != row]
    compared = list(rows.values())[-alone:]
    with ThreadPoolExecutor(2) as threads:
        differing = threads.map(lambda row: differs_alone(source, out, row, options), compared)
        wrong += [row["submission"] for row, differs in zip(compared, differing, strict=True) if differs]
    print(f"{len(rows)} rows, {len(compared)} of them compared with `grade` alone. Wrong: {wrong}")
    return [*met, verdict("Rows that are missing or differ", len(wrong), "", at_most=0)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--size", type=int, default=400, help=f"a multiple of {CYCLE}, so that the mix is the same"
    )
    parser.add_argument("--alone", type=int, help="compare only this many rows with `grade` (default: all)")
    parser.add_argument("--part", choices=["cost", "jobs", "whole"], help="by default all three")
    arguments = parser.parse_args()
    small = max(CYCLE, arguments.size // 10 // CYCLE * CYCLE)
    parts = {
        "cost": partial(one_submission, count=small // 2),
        "jobs": partial(two_jobs_against_one, size=2 * small),
        "whole": partial(
            whole_class, size=arguments.size, small=small, alone=arguments.alone or arguments.size
        ),
    }
    with tempfile.TemporaryDirectory() as folder:
        met = [each for name in parts if arguments.part in (None, name) for each in parts[name](Path(folder))]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
