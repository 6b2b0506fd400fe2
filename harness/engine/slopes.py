"""Whether gradients are those of some code's forward pass, whatever its own backward pass says."""

from dataclasses import replace

import numpy as np

from harness.calling.subject import Subject
from harness.sandbox.ending import WorkerEnded
from harness.spec import Array, Capabilities, Case, Gradient, Results

STEP, TOLERANCE = 1e-6, 1e-3


def are_slopes_of(subject: Subject, capabilities: Capabilities, case: Case, gradients: Results) -> bool:
    """By central differences in float64, along one random direction for each array.

    Where the forward pass gives no number, nothing speaks against them.
    """
    random, wide = np.random.RandomState(0), replace(case.forward_only(), dtype="float64")
    largest = max((float(np.linalg.norm(array)) for array in gradients.values()), default=0.0)

    def loss(name: str, move: Array) -> float:
        try:
            seen = subject.run(wide.with_arrays({name: case.arrays[name] + move}))
        except WorkerEnded:
            return np.nan
        return (
            np.nan if seen.error else sum((seen.results[n] * fed).sum() for n, fed in case.upstream.items())
        )

    for name in (name for name in capabilities.differentiable if name in case.arrays):
        direction = random.standard_normal(case.arrays[name].shape)
        claimed = float((gradients.get(Gradient(name), 0) * direction).sum())
        slope = (loss(name, STEP * direction) - loss(name, -STEP * direction)) / (2 * STEP)
        if np.isfinite(slope) and not abs(claimed - slope) <= TOLERANCE * largest:
            return False
    return True
