"""A traced `score_mod` with its derivative, and with how far rounding can move it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from harness.spec.mod import OPERATIONS, Mod, computed, run_steps
from harness.spec.precision import SINGLE, Array, Precision

# The derivatives of the result y by each operand. An operation that is not here is a step function.
_DERIVATIVES: Mapping[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "sub": lambda y, a, b: (1, -1),
    "mul": lambda y, a, b: (b, a),
    "truediv": lambda y, a, b: (np.divide(1, b), -y / b),
    "mod": lambda y, a, b: (1, -(a // b)),
    "pow": lambda y, a, b: (b * np.float_power(a, b - 1), y * np.log(np.abs(a) + (y == 0))),
    "neg": lambda y, a: (-1,),
    "abs": lambda y, a: (np.sign(a),),
    "exp": lambda y, a: (y,),
    "exp2": lambda y, a: (y * np.log(2),),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log2": lambda y, a: (1 / a / np.log(2),),
    "log10": lambda y, a: (1 / a / np.log(10),),
    "log1p": lambda y, a: (1 / (1 + a),),
    "logaddexp": lambda y, a, b: (np.exp(a - y), np.exp(b - y)),
    "tanh": lambda y, a: (1 - y * y,),
    "sigmoid": lambda y, a: (y * (1 - y),),
    "sqrt": lambda y, a: (0.5 / y,),
    "sin": lambda y, a: (np.cos(a),),
    "cos": lambda y, a: (-np.sin(a),),
    "clamp_min": lambda y, a, b: (a >= b, a < b),
    "clamp_max": lambda y, a, b: (a <= b, a > b),
    "where": lambda y, chosen, a, b: (0, chosen, np.logical_not(chosen)),
    "float": lambda y, a: (1,),
    "index": lambda y, *at: (0,) * len(at),
}
_ONLY_MOVING = ("where", "clamp_min", "clamp_max", "neg", "abs")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "float", "index")


class Bounded(NamedTuple):
    """The result of a step."""

    value: Any
    slope: Any = None  # by the score, if it depends on that
    error: Any = 0.0  # that the function's own roundings add


def bounded(mod: Mod, scores: Array, indices: Sequence[Array], precision: Precision) -> Bounded:
    """In float64, for exact scores."""

    def apply(name: str, given: list[Any]) -> Bounded:
        operands = [each if isinstance(each, Bounded) else Bounded(each) for each in given]
        values = [each.value for each in operands]
        has_score = any(each.slope is not None for each in operands)
        value = OPERATIONS[name](*values) if has_score else computed(name, values)
        if name not in _DERIVATIVES or np.asarray(value).dtype.kind != "f":
            return Bounded(value)
        pairs = list(zip(_DERIVATIVES[name](value, *values), operands, strict=True))
        slope = sum(_times(by, each.slope) for by, each in pairs if each.slope is not None)
        error = sum(np.abs(_times(by, each.error)) for by, each in pairs)
        # torch computes what comes from the indices in float32, whatever the scores' dtype is.
        unit = precision.unit if has_score else max(precision.unit, SINGLE.unit)
        if name not in _ONLY_MOVING:
            error = error + 2 * (unit + precision.storage) * np.abs(value)  # a constant may be rounded too
            error = error + (0 if name in _ARITHMETIC else 4 * unit * (1 + np.abs(value)))
        return Bounded(value, slope if has_score else None, error)

    with np.errstate(all="ignore"):
        value, slope, error = run_steps(mod.steps, apply, mod.arrays, [Bounded(scores, 1.0), *indices])
    parts = (value, 0.0 if slope is None else slope, error)
    return Bounded(*(np.broadcast_to(np.asarray(part, float), scores.shape) for part in parts))


def _times(first: Any, second: Any) -> Any:
    """0 if either is, since the branch that `where` does not take may hold anything."""
    return np.where(np.equal(first, 0) | np.equal(second, 0), 0.0, np.multiply(first, second))
