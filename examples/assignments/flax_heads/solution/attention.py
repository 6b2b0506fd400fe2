import math

import flax.linen as nn
import jax
import jax.numpy as jnp


def attend(query, keys, values, keep):
    """The context and the weights. `keep` is True where a query may read a key."""
    scores = query @ keys.swapaxes(-1, -2) / math.sqrt(query.shape[-1])
    weights = jax.nn.softmax(jnp.where(keep, scores, -jnp.inf), axis=-1)
    return weights @ values, weights


class SelfAttention(nn.Module):
    """Its layers are called `qkv` and `out`."""

    width: int
    heads: int

    @nn.compact
    def __call__(self, x, keep):
        batch, length, _ = x.shape
        projected = nn.Dense(3 * self.width, name="qkv")(x)
        query, keys, values = projected.reshape(batch, length, 3, self.heads, -1).transpose(2, 0, 3, 1, 4)
        context, _ = attend(query, keys, values, keep)
        return nn.Dense(self.width, name="out")(context.swapaxes(1, 2).reshape(x.shape))
