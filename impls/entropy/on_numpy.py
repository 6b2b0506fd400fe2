"""The entropy of attention weights, with its backward pass."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def entropies(weights: Array, bits: bool) -> tuple[Array, Array, Array]:
    """Of each row, and its means over a head's queries and over all rows."""
    logs = np.log(np.where(weights > 0, weights, 1))
    nats = -(weights * logs).sum(-1)
    entropy = nats / float(np.log(2)) if bits else nats
    return entropy, entropy.mean(-1), entropy.mean()


def backward(
    weights: Array, bits: bool, d_entropy: Any = 0, d_head_entropy: Any = 0, d_mean_entropy: Any = 0
) -> dict[str, Array]:
    batch, heads, queries, _ = weights.shape
    d_rows = d_entropy + (np.asarray(d_head_entropy)[..., None] + d_mean_entropy / (batch * heads)) / queries
    slope = -(np.log(weights) + 1)
    return {"weights": d_rows[..., None] * slope / (np.log(2) if bits else 1)}
