import numpy as np

from .attention import ScaledDotProductAttention
from .linear import Linear


class MultiHeadAttention:
    """Attention with several heads, between four Linear layers."""

    def __init__(self, width, heads):
        self.heads = heads
        self.attention = ScaledDotProductAttention()
        self.q_proj = Linear(width, width)
        self.k_proj = Linear(width, width)
        self.v_proj = Linear(width, width)
        self.out_proj = Linear(width, width)

    def set_weights(self, Wq, bq, Wk, bk, Wv, bv, Wo, bo):
        """Hands each layer its weight and bias."""
        self.q_proj.set_weights(Wq, bq)
        self.k_proj.set_weights(Wk, bk)
        self.v_proj.set_weights(Wv, bv)
        self.out_proj.set_weights(Wo, bo)

    def forward(self, query, key, value, key_padding_mask=None, attn_mask=None):
        """query and the result are [B, T, width]; key and value are [B, S, width].

        key_padding_mask is [B, S] and attn_mask is [T, S]. In both, True means ignore.
        """
        mask = np.zeros((len(query), self.heads, query.shape[1], key.shape[1]), dtype=bool)
        if key_padding_mask is not None:
            mask |= key_padding_mask[:, None, None, :]
        if attn_mask is not None:
            mask |= attn_mask
        q = self._split(self.q_proj.forward(query))
        k = self._split(self.k_proj.forward(key))
        v = self._split(self.v_proj.forward(value))
        return self.out_proj.forward(self._merge(self.attention.forward(q, k, v, mask)))

    def backward(self, grad):
        """Returns the gradients of query, key and value. Each layer keeps those of its weights."""
        dq, dk, dv = map(self._merge, self.attention.backward(self._split(self.out_proj.backward(grad))))
        return self.q_proj.backward(dq), self.k_proj.backward(dk), self.v_proj.backward(dv)

    def _split(self, x):
        return x.reshape(*x.shape[:2], self.heads, -1).swapaxes(1, 2)

    def _merge(self, x):
        return x.swapaxes(1, 2).reshape(x.shape[0], x.shape[2], -1)
