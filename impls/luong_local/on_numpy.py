"""Luong's local attention, on the scores and the attentional state of his global attention."""

from typing import Any

import numpy as np

from ..luong.on_numpy import Array, Arrays, Pass


def attend_locally(**arguments: Any) -> tuple[Array, Array, Array, Array]:
    """As in global attention, and then the aligned positions [B, T]."""
    local = LocalPass(**arguments)
    return local.weights, local.context, local.state, local.position


def local_backward(
    d_weights: Any = 0, d_context: Any = 0, d_state: Any = 0, d_position: Any = 0, **arguments: Any
) -> Arrays:
    return LocalPass(**arguments).gradients(d_weights, d_context, d_state, d_position)


class LocalPass(Pass):
    def __init__(
        self,
        query: Array,
        real: Array,
        alignment: str,
        half_width: int,
        centre: str,
        step: int,
        **others: Any,
    ) -> None:
        """`real` is [B, 1, S]. The others are the arguments of global attention, and the predictor's."""
        self.is_predicted = alignment == "predictive"
        self.length = real.sum(-1).astype(query.dtype)
        if self.is_predicted:
            self.inner = np.tanh(query @ others["W_p"].T + (0 if others["b_p"] is None else others["b_p"]))
            self.share = 1 / (1 + np.exp(-self.inner @ others["v_p"]))
            self.position = self.length * self.share
        else:
            self.position = 0 * self.length + step + np.arange(query.shape[1], dtype=query.dtype)
        position, source = self.position[..., None], np.arange(real.shape[-1], dtype=query.dtype)
        middle = {"exact": position, "floor": np.floor(position), "round": np.round(position)}[centre]
        window = np.abs(source - middle) <= half_width
        super().__init__(query, mask=window & real, **others)

        self.away, self.variance = source - position, (half_width / 2) ** 2
        self.gaussian = np.exp(-(self.away**2) / (2 * self.variance)) if self.is_predicted else 1
        self.soft, self.weights = self.weights, self.weights * self.gaussian
        self.context = np.einsum("bts,bsd->btd", self.weights, self.values)
        self.both = np.concatenate((self.context, query), -1)
        self.state = np.tanh(self.parameter("b_state", self.state_width) + self.both @ self.W_c.T)

    def gradients(self, d_weights: Array, d_context: Array, d_state: Array, d_position: Array) -> Arrays:
        d_joined, split = d_state * (1 - self.state**2), [self.values.shape[-1]]
        d_read, d_query = np.split(d_joined @ self.W_c, split, -1)
        d_local = (d_read + d_context) @ self.values.mT + d_weights
        pulls = self.weights * d_local
        found: Arrays = self.through_scores((pulls - self.soft * pulls.sum(-1, keepdims=True)) * self.scale)
        found[self.read_from] = found.get(self.read_from, 0) + self.weights.mT @ (d_read + d_context)
        found["W_context"], found["W_query"] = np.split(
            np.einsum("bto,btj->oj", d_joined, self.both), split, 1
        )
        found |= {"query": found["query"] + d_query, "b_state": d_joined.sum((0, 1))}
        W_p, v_p = self.parameters["W_p"], self.parameters["v_p"]
        if not self.is_predicted or W_p is None or v_p is None:
            return found
        d_centre = (pulls * self.away).sum(-1) / self.variance
        d_logit = (d_centre + d_position) * self.length * self.share * (1 - self.share)
        d_layer = d_logit[..., None] * v_p * (1 - self.inner**2)
        return found | {
            "query": found["query"] + d_layer @ W_p,
            "W_p": np.einsum("bta,btq->aq", d_layer, self.query),
            "b_p": d_layer.sum((0, 1)),
            "v_p": np.einsum("bt,bta->a", d_logit, self.inner),
        }
