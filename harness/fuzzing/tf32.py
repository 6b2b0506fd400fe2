"""Tells whether float32 code rounds the operands of its products to a 10-bit mantissa.

The size of an error cannot tell that from a small fault. Its roughness can: a wrong formula is still a smooth
function of its inputs, and rounding is not. So this needs no oracle.
"""

from dataclasses import replace

import numpy as np

from harness.base.errors import UsageError
from harness.calling.subject import Subject
from harness.properties.inputs.cases import CaseBuilder
from harness.sandbox.ending import WorkerEnded
from harness.spec import Array, Capabilities, Feature, Gradient, Results, rounded

NOTE = (
    "In float32 the code keeps a 10-bit mantissa in its products, as TF32 does. That is right code, and it "
    "is judged at that precision, which hides smaller faults. For a closer test turn TF32 off: "
    'input_precision="ieee" in Triton, or torch.backends.cuda.matmul.allow_tf32 = False.'
)
STEP = 2.0**-8  # relative. It spans several steps of TF32, and the curvature over it is below FINEST
FINEST, COARSEST = 2.0**-14, 1.25 * 2.0**-10  # the noise of TF32. That of bfloat16 is higher
_SIZES = {"width": 32, "queries": 48, "source": 48}  # large enough for tensor cores


def uses_tf32(subject: Subject, builder: CaseBuilder, capabilities: Capabilities) -> bool:
    if "float32" not in capabilities.dtypes or not all(block.smooth for block in builder.formula.blocks):
        return False
    sizes = {axis: _SIZES.get(role, 1) for axis, role in capabilities.signature.roles.items()}
    case = builder.plain(capabilities.in_dtypes(["float32"]), sizes, 0, Feature.GRADIENTS in capabilities)
    names = {*capabilities.signature.inputs, *capabilities.signature.parameters}
    random = np.random.RandomState(0)
    steps = {n: a * random.uniform(-STEP, STEP, a.shape) for n, a in case.arrays.items() if n in names}

    def moved(sign: int) -> list[Array]:
        arrays = {name: rounded(case.arrays[name] + sign * step, "float32") for name, step in steps.items()}
        return _joined(subject.run(case.with_arrays(arrays)).results)

    try:
        if not (middle := moved(0)) and case.upstream:  # a check reports the backward pass
            case = replace(case, upstream={})
            middle = moved(0)
        with np.errstate(all="ignore"):
            parts = zip(moved(-1), middle, moved(1), strict=True)
            noise = [_size(low - 2 * at + high) / _size(at) / 6**0.5 for low, at, high in parts]
            # Gradients are rounded more often than outputs.
            if not any(n > FINEST for n in noise) or not all(
                n < COARSEST * k for k, n in enumerate(noise, 1)
            ):
                return False
            return all(_size(a - b) < FINEST / 8 * _size(a) for a, b in zip(middle, moved(0), strict=True))
    except (WorkerEnded, UsageError, ValueError):  # or only some of the calls gave results
        return False


def _joined(results: Results) -> list[Array]:
    """All the outputs as one array, and all the gradients as another."""
    groups = (
        [a.ravel() for k, a in results.items() if isinstance(k, Gradient) == kind] for kind in (False, True)
    )
    return [np.concatenate(group).astype(np.float64) for group in groups if group]


def _size(array: Array) -> np.floating:
    return np.linalg.norm(array)
