"""The floating-point formats that a subject may compute in."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Precision:
    """How much each operation may round."""

    unit: float  # relative error of arithmetic and of each step of an accumulation
    storage: float  # further relative error when a result is stored in a narrower format
    tiny: float  # absolute error from underflow


SINGLE = Precision(unit=2.0**-24, storage=0.0, tiny=2.0**-126)

# Finer than float32 can reach, yet coarse enough to admit a 1e-9 guard in a denominator.
BEYOND_SINGLE = Precision(unit=2.0**-34, storage=0.0, tiny=2.0**-126)

# Float32 whose products keep 10 bits of each operand's mantissa. Tensor cores may cut, and not round.
TF32 = Precision(unit=2.0**-24, storage=2.0**-10, tiny=2.0**-126)

# Right modules often compute in float32 inside a float64 call, so float64 is judged as float32.
JUDGED_AS = {
    "float64": SINGLE,
    "float32": SINGLE,
    "float16": Precision(unit=2.0**-24, storage=2.0**-11, tiny=2.0**-24),
    "bfloat16": Precision(unit=2.0**-24, storage=2.0**-8, tiny=2.0**-126),
}
HALF_DTYPES = ("float16", "bfloat16")
LARGEST = {name: float(np.finfo(name).max) for name in ("float64", "float32", "float16")}
LARGEST["bfloat16"] = 255 * 2.0**120


def rounded(values: Array, dtype: str) -> Array:
    """The nearest numbers that `dtype` can hold, as float64."""
    if dtype == "bfloat16":
        from ml_dtypes import bfloat16  # late, since no grade needs it

        return np.asarray(values, np.float32).astype(bfloat16).astype(np.float64)
    return np.asarray(values, dtype).astype(np.float64)
