"""Hard attention, with its backward pass written by hand."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def softmax(scores: Array) -> Array:
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    soft: Array = shares / shares.sum(-1, keepdims=True)
    return soft


def through_softmax(soft: Array, d_soft: Any) -> Array:
    d_scores: Array = soft * (d_soft - (soft * d_soft).sum(-1, keepdims=True))
    return d_scores


@dataclass
class HardAttention:
    scale: float | None
    temperature: float
    sample: bool
    gumbel: bool
    straight_through: bool

    def forward(
        self, query: Array, keys: Array, values: Array | None, logits: Array | None, noise: Any, keep: Array
    ) -> tuple[Array, Array, Array, Array, Array]:
        self.factor = query.shape[-1] ** -0.5 if self.scale is None else self.scale
        scores = self.factor * query @ keys.mT if logits is None else logits
        is_relaxed = self.sample and self.gumbel  # the temperature then leaves the draws alone
        self.divisor = 1.0 if is_relaxed else self.temperature
        noisy = (scores + (0 if noise is None else noise)) / self.divisor
        masked = np.where(keep, noisy, -np.inf)
        self.relaxed = self.soft = soft = softmax(masked)
        if self.sample:  # by the Gumbel-max trick
            perturbed = masked + np.random.default_rng().gumbel(size=masked.shape)
            index = perturbed.argmax(-1)
            self.relaxed = softmax(perturbed / self.temperature) if is_relaxed else soft
        else:
            index = masked.argmax(-1)
        self.chosen = weights = np.eye(scores.shape[-1], dtype=scores.dtype)[index]
        context = weights @ (keys if values is None else values)
        log_prob = np.log(np.take_along_axis(soft, index[..., None], -1)[..., 0])
        return context, weights, soft, index, log_prob

    def backward(
        self, query: Array, keys: Array, values: Array | None, logits: Array | None, *_: Any, **fed: Array
    ) -> dict[str, Array]:
        """Of the latest forward pass."""
        name, read = ("keys", keys) if values is None else ("values", values)
        d_context = fed.get("d_context", np.zeros((*query.shape[:2], read.shape[-1]), read.dtype))
        d_noisy = through_softmax(self.soft, fed.get("d_probabilities", 0))
        if "d_log_prob" in fed:
            d_noisy = d_noisy + fed["d_log_prob"][..., None] * (self.chosen - self.soft)
        d_scores = d_noisy / self.divisor
        if self.straight_through:
            d_weights = d_context @ read.mT + fed.get("d_weights", 0)
            d_scores = d_scores + through_softmax(self.relaxed, d_weights) / self.temperature
        found = {"query": self.factor * d_scores @ keys, "keys": self.factor * d_scores.mT @ query}
        found = found if logits is None else {"logits": d_scores}
        return found | {name: found.get(name, 0) + self.chosen.mT @ d_context}
