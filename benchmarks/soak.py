"""Grades a class while its processes are killed and its temporary disk fills, and compares with a calm run.

Linux only. It mounts a small tmpfs in a namespace of its own, with `unshare -rm`, so it needs no root.
"""

import argparse
import json
import os
import random
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from common import HARNESS, ROOT, verdict

sys.path.insert(0, str(ROOT / "tests"))
from generated_class import grades, right_submission, untimed, write_class
from handins import write

DISK_MB = 96
DISTURBED_RUNS = 2
LEFT_FREE = (0, 0, 4096, 8192, 16384, 32768, 65536)  # bytes: each size makes another write the first to fail
SIGNALS = (*[signal.SIGKILL] * 5, signal.SIGTERM, signal.SIGHUP, signal.SIGINT)
# Added to every twenty of the generated class: work that really crashes, and work that needs the disk.
SEGFAULT = "import ctypes\nctypes.string_at(0)\n"
SUICIDE = "import os\nos.kill(os.getpid(), 9)\n"
LOG = "with open(__file__ + '.log', 'a') as log:\n    log.write('x' * 20_000)\n"
SAVING_TEST = (
    "\n\ndef test_saving(tmp_path):\n    import numpy\n    numpy.save(tmp_path / 'a.npy', numpy.ones(5000))\n"
)
CRASHING_TEST = "\n\ndef test_crashing():\n    import os\n    os.abort()\n"
EXTRAS = {1: (LOG, SAVING_TEST), 2: ("", CRASHING_TEST), 3: (SEGFAULT, ""), 12: (SUICIDE, "")}


def write_mixed_class(folder, count):
    names = list(write_class(folder, count))
    for number, name in enumerate(names):
        if extra := EXTRAS.get(number % 40):
            files = zip(right_submission(number).items(), extra, strict=True)
            write(folder / name, {file: text + more for (file, text), more in files})
    return names


def descendants(pid, depth=1):
    """Of the process, each with its depth: 1 for the pool, 2 for fork servers and 3 for workers."""
    found = []
    with suppress(OSError):
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in map(int, (task / "children").read_text().split()):
                found += [(child, depth), *descendants(child, depth + 1)]
    return found


def kill_one(root, chance, tally):
    depth = chance.choices((1, 2, 3), (1, 1, 8))[0]
    if victims := [pid for pid, at in descendants(root) if at == depth]:
        victim = chance.choice(victims)
        with suppress(ProcessLookupError), os.fdopen(os.pidfd_open(victim), "rb") as handle:
            # The id may have passed to a stranger by now. The handle cannot.
            if (victim, depth) in descendants(root) and not select.select([handle], [], [], 0)[0]:
                signal.pidfd_send_signal(handle.fileno(), chance.choice(SIGNALS))
                tally[("pool processes", "servers", "workers")[depth - 1] + " signalled"] += 1


def fill(filler, left_free):
    with filler.open("wb", buffering=0) as file:
        with suppress(OSError):
            while file.write(bytes(1 << 20)):
                pass
        file.truncate(max(0, file.tell() - left_free))


def disturb(process, disk, chance, seconds_between, tally):
    """Until the process ends. The disk is full for about a tenth of the time."""
    filler, empty_at = disk / "filler", 0.0
    while process.poll() is None:
        time.sleep(0.05)
        if chance.random() < 0.05 / seconds_between:
            kill_one(process.pid, chance, tally)
        if time.monotonic() > empty_at:
            filler.unlink(missing_ok=True)
            if chance.random() < 0.05 / (3 * seconds_between):
                fill(filler, chance.choice(LEFT_FREE))
                empty_at = time.monotonic() + chance.expovariate(3 / seconds_between)
                tally["times the disk filled"] += 1
    filler.unlink(missing_ok=True)


def results(out):
    """Each submission's row and report."""
    found = {}
    for name, row in grades(out).items() if (out / "grades.csv").exists() else ():
        report = (out / row["feedback"]).with_suffix(".json") if row["feedback"] else None
        found[name] = row, report and untimed(json.loads(report.read_text()))
    return found


def soak(folder, arguments):
    disk, chance, tally = folder / "disk", random.Random(arguments.seed), Counter()
    names = write_mixed_class(folder / "class", arguments.count)
    write(folder, {"a.toml": "[limits]\nseconds = 2"})

    def run(out, is_disturbed):
        command = [HARNESS, "grade-class", "class", "--out", out, "--assignment", "a.toml"]
        command += ["--jobs", str(arguments.jobs)]
        started = time.monotonic()
        with (folder / "log").open("w+") as log:
            environment = os.environ | {"TMPDIR": str(disk)}
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=log, stderr=log)
            if is_disturbed:
                disturb(process, disk, chance, arguments.every, tally)
            code, found = process.wait(), results(folder / out)
        statuses = dict(Counter(row["status"] for row, _ in found.values()))
        kind = "Disturbed" if is_disturbed else "Calm"
        print(
            f"{kind} run into {out}/: exit {code}, {time.monotonic() - started:.0f} s, {statuses}", flush=True
        )
        if code != (3 if "error" in statuses else 0):
            sys.exit(f"That exit code is wrong.\n{(folder / 'log').read_text()}")
        return found

    expected = run("calm", False)
    differing, missing = set(), set()
    for is_disturbed in (*[True] * DISTURBED_RUNS, False):
        found = run("soaked", is_disturbed)
        missing |= set(names) - set(found)
        for name, (row, report) in found.items():
            # A disturbed run may leave a row without a score, but never with another score.
            is_unscored = row["status"] == "error" and not row["score"]
            if is_unscored and is_disturbed:
                continue
            for got, due in zip((row, report or {}), expected[name], strict=True):
                for key in (key for key in due or {} if got.get(key) != due[key]):
                    differing.add(name)
                    print(f"{name}, {key}: {got.get(key)!r:.200} in place of {due[key]!r:.200}")
    print(", ".join(f"{count} {what}" for what, count in sorted(tally.items())))
    return [
        verdict("Disturbances", tally.total(), "", at_least=1),
        verdict(
            "Unscored rows of the calm run",
            sum(not row["score"] for row, _ in expected.values()),
            "",
            at_most=0,
        ),
        verdict("Entries left on the temporary disk", len(list(disk.iterdir())), "", at_most=0),
        verdict("Rows that are missing", len(missing), "", at_most=0),
        verdict("Rows or reports that differ from the calm run's", len(differing), "", at_most=0),
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=400, help="submissions")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--every", type=float, default=2.0, help="mean seconds between kills")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--inside", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.inside:
        sys.exit(not all(soak(arguments.inside, arguments)))
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "disk").mkdir()
        script = f'mount -t tmpfs -o size={DISK_MB}m none "$0/disk" && exec "$@" --inside "$0"'
        command = ["unshare", "-rm", "sh", "-c", script, folder, sys.executable, *sys.argv]
        sys.exit(subprocess.run(command, check=False).returncode)


if __name__ == "__main__":
    main()
