"""Attention on the tinyllm engine. In every mask, True means that a key may be read."""

import numpy as np
import tinyllm.autograd.functional as F
from tinyllm.nn.layers import Linear
from tinyllm.nn.module import Module


def attend(q, k, v, mask=None):
    """From q [B, H, T, D], k [B, H, S, D] and v [B, H, S, Dv] to the context and the weights.

    mask is an array [B, 1, T, S]. A query with nothing to read gets zeros. The weights carry no gradient.
    """
    scores = q @ F.transpose(k, -1, -2) / np.sqrt(q.shape[-1])
    if mask is not None:
        scores = F.masked_fill(scores, ~mask, -np.inf)
    weights = F.softmax(scores, axis=-1)
    return weights @ v, weights.detach()


class SelfAttention(Module):
    """Multi-head self-attention."""

    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.q = Linear(width, width, bias=False)
        self.k = Linear(width, width, bias=False)
        self.v = Linear(width, width, bias=False)
        self.out = Linear(width, width, bias=False)

    def forward(self, x, mask=None):
        """x and the result are [B, T, width]. mask is an array [B, T, T]."""
        split = (*x.shape[:2], self.heads, -1)
        q, k, v = (F.transpose(F.reshape(layer(x), split), 1, 2) for layer in (self.q, self.k, self.v))
        context, _ = attend(q, k, v, None if mask is None else mask[:, None])
        return self.out(F.reshape(F.transpose(context, 1, 2), x.shape))
