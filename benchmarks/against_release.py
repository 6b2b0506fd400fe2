"""Times this checkout and another installation in turns, on the commands of the other benchmarks."""

import argparse
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import HARNESS, ROOT, compile_source, cost_of, median_of
from fuzz_speed import TARGETS

sys.path.insert(0, str(ROOT / "tests"))
import handins
from generated_class import right_submission
from support import with_pitfalls, write


def commands(folder):
    """The arguments of each, for a turn. A seed draws other cases in another release, so it varies."""
    right = handins.write(folder / "right", right_submission(0))
    wrong = write(folder / "wrong" / "additive.py", with_pitfalls("tinyllm", "s02", "s04.read"))
    for number in range(8):
        handins.write(folder / "class" / f"student-{number}", right_submission(number))
    return {
        "grade right code": lambda _: ["grade", right, "--only", "code"],
        "grade wrong code": lambda _: ["grade", wrong, "--only", "code"],
        "grade tests": lambda _: ["grade", right, "--only", "tests"],
        "grade both parts": lambda _: ["grade", right],
        "grade a class of 8": lambda _: ["grade-class", folder / "class", "--out", folder / "out"],
        **{
            f"fuzz {family}": lambda turn, target=target: ["fuzz", *target, "--seed", turn]
            for family, (target, _) in TARGETS.items()
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="its `harness` command")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--only", default="", help="a word of the rows to run, such as fuzz")
    options = parser.parse_args()
    compile_source()
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in commands(Path(folder)).items():
            if options.only not in name:
                continue
            turns = []
            for turn in range(options.turns + 1):
                turns.append([])
                for program in (options.other.absolute(), HARNESS):
                    shutil.rmtree(Path(folder, "out"), ignore_errors=True)
                    turns[-1].append(cost_of([program, *arguments(turn)], exit_codes=(0, 1), cwd=folder))
            del turns[0]  # it fills the caches
            theirs, ours = map(median_of, zip(*turns, strict=True))
            ratios = [here.wall / there.wall for there, here in turns]
            print(
                f"{name:20}{ours.wall:6.2f} s here, {theirs.wall:.2f} s there: {median(ratios):.2f} times "
                f"({min(ratios):.2f} to {max(ratios):.2f}); CPU {ours.cpu / theirs.cpu:.2f} times",
                flush=True,
            )


if __name__ == "__main__":
    main()
