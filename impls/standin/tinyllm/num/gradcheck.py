"""Compares gradients with central differences, in float64."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class GradcheckReport:
    ok: bool
    max_abs_err: float
    max_rel_err: float
    worst_input: int  # where the error is largest beside its tolerance; -1 if there are no elements
    worst_index: tuple[int, ...]

    def __bool__(self) -> bool:
        """Or `assert gradcheck(...)` could never fail."""
        return self.ok


def numerical_grad(
    f: Callable[..., Any], inputs: Sequence[ArrayLike], eps: float = 1e-6
) -> list[NDArray[np.float64]]:
    """The gradient of the number `f(*inputs)` for each input. `f` is given copies."""
    if not eps > 0:
        raise ValueError(f"eps must be above 0, and is {eps}")
    points = [np.array(x, dtype=np.float64) for x in inputs]

    def moved(which: int, index: tuple[int, ...], step: float) -> float:
        copies = [point.copy() for point in points]
        copies[which][index] += step
        return float(np.asarray(f(*copies)).item())

    grads = [np.zeros(point.shape) for point in points]
    for which, grad in enumerate(grads):
        for index in np.ndindex(grad.shape):
            grad[index] = (moved(which, index, eps) - moved(which, index, -eps)) / (2 * eps)
    return grads


def gradcheck(
    f: Callable[..., Any],
    inputs: Sequence[ArrayLike],
    analytic: Sequence[ArrayLike],
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> GradcheckReport:
    """Whether each element of `analytic` lies within `atol + rtol * |numerical|`. NaN never does."""
    claimed = [np.asarray(grad, dtype=np.float64) for grad in analytic]
    if (shapes := [grad.shape for grad in claimed]) != (wanted := [np.shape(x) for x in inputs]):
        raise ValueError(f"the gradients have shapes {shapes}, but the inputs have {wanted}")
    places = [(which, index) for which, shape in enumerate(shapes) for index in np.ndindex(shape)]
    if not places:
        return GradcheckReport(True, 0.0, 0.0, -1, ())
    got = np.concatenate(claimed, axis=None)
    true = np.concatenate(numerical_grad(f, inputs, eps), axis=None)
    with np.errstate(all="ignore"):
        errors, allowed = np.abs(got - true), atol + rtol * np.abs(true)
        relative = np.where(errors == 0, 0, errors / np.maximum(np.abs(got), np.abs(true)))
        worst = int(np.argmax(np.where(errors == 0, 0, errors / allowed)))
    ok = bool((np.isfinite(errors) & (errors <= allowed)).all())
    return GradcheckReport(ok, float(errors.max()), float(relative.max()), *places[worst])
