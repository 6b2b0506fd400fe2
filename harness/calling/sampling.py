"""Runs a large case where the code is, and keeps of the results only what is judged."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from harness.calling.subject import CallCost, Observation
from harness.spec import Case, Signature
from harness.spec.large_case import LargeCase


def run_sampled(signature: Signature, case: LargeCase, run: Callable[[Case], Observation]) -> Observation:
    whole, before = case.whole(signature), _peak_memory()
    wall, cpu = time.perf_counter(), time.process_time()
    seen = run(whole)
    # A busy machine stretches the one, and threads the other.
    seconds = min(time.perf_counter() - wall, time.process_time() - cpu)
    results = seen.results.items()
    return replace(
        seen,
        results={key: case.sample(signature, key, array) for key, array in results},
        peaks={key: np.maximum(array.max(-1), -array.min(-1)) for key, array in results if array.ndim > 1},
        cost=CallCost(seconds, before, _peak_memory()),
    )


def _peak_memory() -> int:
    """Of this process so far, in bytes."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
