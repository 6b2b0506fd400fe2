"""How long `harness grade` takes, in P, and how much memory."""

import shutil
import sys
import tempfile
from pathlib import Path

from common import HARNESS, ROOT, compile_source, cost_of, measure_p, peak_memory_mb, timed, verdict

sys.path.insert(0, str(ROOT / "tests"))
from support import FIXTURES, RIGHT, with_pitfalls, write

RUNS = 7


def main(folder):
    right = write(folder / "right" / "additive.py", (RIGHT / "tinyllm_plain.py").read_text())
    wrong = {
        " + ".join(faults): with_pitfalls("tinyllm", *faults)
        for faults in (["s01"], ["s02", "s04.read"], ["s06", "s03"], ["no-max-shift"])
    }
    wrong["no known pitfall"] = with_pitfalls("tinyllm") + "\nop.tanh = lambda x: op.sigmoid(x * 3)\n"
    shutil.copytree(FIXTURES / "suites" / "tinyllm", folder / "right" / "tests")

    def grade(path, *options):
        return [HARNESS, "grade", path, *options]

    compile_source()
    cost_of(grade(right, "--only", "code"))  # fills the oracle's cache
    p = measure_p(RUNS)
    print(f"P = {p.wall:.2f} s of wall time, {p.cpu:.2f} s of CPU")
    seconds, in_p = timed(grade(right, "--only", "code"), RUNS)
    met = [verdict(f"right code, {seconds.wall:.2f} s", in_p.wall, "P", at_most=3)]
    for name, source in wrong.items():
        file = write(folder / "wrong" / "additive.py", source)
        seconds, in_p = timed(grade(file, "--only", "code"), RUNS, exit_codes=(1,))
        met.append(verdict(f"wrong code, {name}, {seconds.wall:.2f} s", in_p.wall, "P", at_most=5))
    seconds, in_p = timed(grade(right.parent), RUNS)
    met.append(verdict(f"both parts, {seconds.cpu:.2f} s of CPU", in_p.cpu, "P", at_most=5))
    memory = peak_memory_mb(grade(folder / "wrong", "--only", "code"))
    met.append(verdict("judge, server and workers together", memory, "MB", at_most=300))
    return all(met)


with tempfile.TemporaryDirectory() as scratch:
    sys.exit(not main(Path(scratch)))
