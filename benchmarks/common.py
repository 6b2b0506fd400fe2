"""Speed is given in seconds, and in P: what a cold pytest process takes for one trivial numpy test."""

import compileall
import ctypes
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
HARNESS = Path(sys.executable).with_name("harness")
PR_SET_CHILD_SUBREAPER = 36


class Cost(NamedTuple):
    wall: float
    cpu: float  # of the process and all its descendants


def cost_of(command, runs=1, exit_codes=(0,), **options):
    """The median over `runs`."""
    costs = []
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # or a worker's CPU could go uncounted
    for _ in range(runs):
        before, started = _children_cpu(), time.perf_counter()
        done = subprocess.run([*map(str, command)], capture_output=True, text=True, check=False, **options)
        wall = time.perf_counter() - started
        _wait_for_orphans()
        costs.append(Cost(wall, _children_cpu() - before))
        if done.returncode not in exit_codes:
            sys.exit(f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}")
    return median_of(costs)


def measure_p(runs=7):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text(
            "import numpy\n\ndef test_one():\n    assert numpy.ones(2).sum() == 2\n"
        )
        # Without its cache, pytest rewrites each plugin's asserts anew, which would flatter every ratio.
        environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
        return cost_of([sys.executable, "-m", "pytest", "-q"], runs, cwd=folder, env=environment)


def timed(command, runs, beyond=None, **options):
    """The median cost, less that of `beyond`, in seconds and in P. They take turns, since speed drifts."""
    seconds, ratios = [], []
    for _ in range(runs):
        p, cost = measure_p(3), cost_of(command, **options)
        less = cost_of(beyond) if beyond else Cost(0, 0)
        seconds.append(own := Cost(cost.wall - less.wall, cost.cpu - less.cpu))
        ratios.append(Cost(own.wall / p.wall, own.cpu / p.cpu))
    return median_of(seconds), median_of(ratios)


def median_of(costs):
    return Cost(*map(statistics.median, zip(*costs, strict=True)))


def compile_source(root=ROOT):
    """As installing would."""
    for package in ("harness", "impls", "mutants", "properties", "spec"):
        compileall.compile_dir(root / package, quiet=1)


def peak_memory_mb(command, **options):
    """The largest sum of the resident memory of a command's processes, sampled."""
    process = subprocess.Popen(
        [*map(str, command)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **options
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, _tree_kb(process.pid))
        time.sleep(0.01)
    return peak / 1024


def cpu_and_memory(command, **options):
    """Both of one run, in seconds and MB."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    before, peak = _children_cpu(), peak_memory_mb(command, **options)
    _wait_for_orphans()
    return _children_cpu() - before, peak


def grade_class(source, out, jobs, *options):
    return [HARNESS, "grade-class", source, "--out", out, "--jobs", str(jobs), *options]


def watched(command, stop=lambda: False):
    """Wall seconds, and the sum of the peak memory of the command and of its pool. Kills it at `stop`."""
    started, peaks = time.perf_counter(), {}
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        peaks |= _peaks_mb(process.pid)
        if stop():
            process.kill()
            process.wait()
            break
        time.sleep(0.1)
    else:
        if process.returncode:
            sys.exit(f"{command} exited {process.returncode}")
    return time.perf_counter() - started, sum(peaks.values())


def _peaks_mb(pid):
    """Of the processes that live for the whole run. Workers come and go with each submission."""
    try:
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        texts = {each: Path(f"/proc/{each}/status").read_text() for each in (pid, *children)}
        return {each: int(text.split("VmHWM:")[1].split()[0]) / 1024 for each, text in texts.items()}
    except (OSError, IndexError):
        return {}


def verdict(name, value, unit, at_most=None, at_least=None):
    """Prints a figure beside its target, and says whether it was met."""
    met = value <= at_most if at_most is not None else value >= at_least
    target = f"at most {at_most}" if at_most is not None else f"at least {at_least}"
    print(f"{name}: {value:.2f} {unit} (target: {target}){'' if met else '  MISSED'}", flush=True)
    return met


def _wait_for_orphans():
    with suppress(ChildProcessError):
        while True:
            os.wait()


def _children_cpu():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _tree_kb(pid):
    try:
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = [
            c for task in Path(f"/proc/{pid}/task").iterdir() for c in (task / "children").read_text().split()
        ]
    except (OSError, IndexError):
        return 0
    return pages * resource.getpagesize() // 1024 + sum(map(_tree_kb, children))
