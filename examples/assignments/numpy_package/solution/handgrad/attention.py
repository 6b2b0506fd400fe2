import numpy as np

from .softmax import Softmax


class ScaledDotProductAttention:
    """softmax(q k^T / sqrt(D)) v"""

    def __init__(self):
        self.softmax = Softmax(dim=-1)

    def forward(self, q, k, v, mask=None):
        """q is [B, ..., H, T, D], k is [B, ..., H, S, D] and v is [B, ..., H, S, Dv].

        mask is [B, ..., H, T, S], and True where a key is to be ignored.
        """
        self.q, self.k, self.v = q, k, v
        self.scale = q.shape[-1] ** -0.5
        scores = q @ k.swapaxes(-1, -2) * self.scale
        if mask is not None:
            scores = np.where(mask, -np.inf, scores)
        self.weights = self.softmax.forward(scores)
        return self.weights @ v

    def backward(self, grad):
        """Returns the gradients of q, k and v."""
        d_scores = self.softmax.backward(grad @ self.v.swapaxes(-1, -2)) * self.scale
        return d_scores @ self.k, d_scores.swapaxes(-1, -2) @ self.q, self.weights.swapaxes(-1, -2) @ grad
