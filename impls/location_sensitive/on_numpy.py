"""Location-sensitive attention, with its backward pass written by hand. What is None counts as zeros."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
FILTERS = {"previous": "F", "cumulative": "F_cumulative"}


def attend(**arguments: Any) -> tuple[Array, Array]:
    done = Pass(**arguments)
    return done.weights, done.weights @ done.given[done.read]


def backward(d_weights: Any = 0, d_context: Any = None, **arguments: Any) -> dict[str, Array]:
    found = Pass(**arguments).backward(d_weights, d_context)
    return {name: gradient for name, gradient in found.items() if arguments[name] is not None}


class Pass:
    def __init__(self, **arguments: Any) -> None:
        self.given = given = {name: array for name, array in arguments.items() if array is not None}
        self.read = "values" if "values" in given else "keys"
        self.filters = {name: F for name, F in FILTERS.items() if name in given}
        # shifts[k, s, j] is 1 where tap k of position s falls on position j.
        taps, length = given["F"].shape[-1], given["previous"].shape[-1]
        falls_on = np.arange(length) + np.arange(taps)[:, None] - taps // 2
        self.shifts = (falls_on[..., None] == np.arange(length)).astype(given["F"].dtype)
        self.tapped = {name: np.tensordot(given[name], self.shifts, (3, 2)) for name in self.filters}
        self.features: Any = sum(
            np.tensordot(self.tapped[name], given[F], ((2, 3), (1, 2))) for name, F in self.filters.items()
        )
        asked = given["query"] @ given["W"].T + given.get("b_query", 0)
        offered = given["proj"] if "proj" in given else given["keys"] @ given["U"].T + given.get("b", 0)
        located = self.features @ given["V"].T
        self.hidden = np.tanh(asked[:, :, None] + offered[:, None] + located)
        scores = np.where(given["keep"], self.hidden @ given["v"], -np.inf)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        self.weights = shares / shares.sum(-1, keepdims=True)

    def backward(self, d_weights: Array, d_context: Array | None) -> dict[str, Array]:
        given, weights = self.given, self.weights
        d_context = 0 * (weights @ given[self.read]) if d_context is None else d_context
        d_total = d_weights + d_context @ given[self.read].mT
        d_scores = weights * (d_total - (weights * d_total).sum(-1, keepdims=True))
        d_inner = d_scores[..., None] * given["v"] * (1 - self.hidden**2)
        d_asked, d_offered, d_features = d_inner.sum(2), d_inner.sum(1), d_inner @ given["V"]
        found = {
            "query": d_asked @ given["W"],
            "W": np.einsum("bta,btq->aq", d_asked, given["query"]),
            "b_query": d_asked.sum((0, 1)),
            "v": np.einsum("bts,btsa->a", d_scores, self.hidden),
            "V": np.einsum("btsa,btsc->ac", d_inner, self.features),
            "proj": d_offered,
        }
        if "proj" not in given:
            found["U"] = np.einsum("bsa,bsk->ak", d_offered, given["keys"])
            found["keys"], found["b"] = d_offered @ given["U"], d_offered.sum((0, 1))
        found[self.read] = found.get(self.read, 0) + weights.mT @ d_context
        for name, F in self.filters.items():
            found[F] = np.einsum("btsc,btnks->cnk", d_features, self.tapped[name])
            found[name] = np.tensordot(np.tensordot(d_features, given[F], 1), self.shifts, ((4, 2), (0, 1)))
        return found
