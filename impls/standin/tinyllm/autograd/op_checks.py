"""Checks the gradient of each operation of `functional`, whoever wrote the engine."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import tinyllm.autograd.functional as F
from numpy.typing import NDArray
from tinyllm.autograd.tensor import Tensor
from tinyllm.num.gradcheck import GradcheckReport, gradcheck
from tinyllm.num.rng import PCG32

_POINT = np.array([[0.3, -1.2, 0.8], [1.5, 0.6, -0.4]])  # with no tie, and nothing at a kink
_IDS = np.array([[0, 1], [1, 1]])
_OPERATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(F, name) for name in ("exp", "tanh", "sigmoid", "relu", "silu", "gelu")},
    **{name: getattr(F, name) for name in ("sum", "mean", "var", "max")},
    **{name: getattr(F, name) for name in ("softmax", "log_softmax", "logsumexp")},
    "log": lambda x: F.log(x + 2),
    "reshape": lambda x: F.reshape(x, (3, 2)),
    "transpose": lambda x: F.transpose(x, 0, 1),
    "permute": lambda x: F.permute(x, (1, 0)),
    "concat": lambda x: F.concat([x, x * x], 1),
    "stack": lambda x: F.stack([x, x * x], 1),
    "where": lambda x: F.where(_POINT > 0, x, x * x),
    "masked_fill": lambda x: F.masked_fill(x, _POINT > 0, 2.0),
    "gather": lambda x: F.gather(x, _IDS, 1),
    "embedding": lambda x: F.embedding(x, _IDS),
    "matmul": lambda x: F.matmul(x, F.transpose(x, 0, 1)),
    "dropout": lambda x: F.dropout(x, 0.5, True, PCG32(0)),
}


def check_operations(rtol: float) -> dict[str, GradcheckReport]:
    return {name: _check(operation, rtol) for name, operation in _OPERATIONS.items()}


def _check(operation: Callable[[Tensor], Tensor], rtol: float) -> GradcheckReport:
    leaf = Tensor(_POINT, requires_grad=True, dtype=np.float64)
    result = operation(leaf)
    seed = np.cos(np.arange(result.data.size)).reshape(result.shape)
    result.backward(seed)

    def total(x: NDArray[np.float64]) -> float:
        return float((operation(Tensor(x, dtype=np.float64)).data * seed).sum())

    return gradcheck(total, [_POINT], [np.zeros(_POINT.shape) if leaf.grad is None else leaf.grad], rtol=rtol)
