"""Name and arrange your code as you like. Each function here calls it."""

from lm.attention import CausalAttention, Rotary, attend


def run_attention(q, k, v, mask=None):
    """Scaled dot-product attention, from q [..., T, D], k [..., S, D] and v [..., S, Dv] to [..., T, Dv].

    mask is [..., T, S], and True where a query may read a key.
    """
    return attend(q, k, v, mask)


def run_rope(size, theta, max_len, x, positions):
    """Turns channels 2i and 2i + 1 of x, [..., T, size], by the angle position * theta^(-2i / size).

    positions is [..., T], and each is below max_len.
    """
    return Rotary(size, theta, max_len)(x, positions)


def run_self_attention(width, heads, Wq, Wk, Wv, Wo, x):
    """Causal multi-head self-attention on x, [B, T, width]. Each weight is [out, in], with no bias."""
    layer = CausalAttention(width, heads)
    layer.load_state_dict({"q.weight": Wq, "k.weight": Wk, "v.weight": Wv, "out.weight": Wo})
    return layer(x)


def run_self_attention_with_rope(width, heads, max_len, theta, Wq, Wk, Wv, Wo, x, positions=None):
    """The same, with RoPE on each head's q and k. positions is [B, T], and by default 0, 1, 2, ..."""
    layer = CausalAttention(width, heads, Rotary(width // heads, theta, max_len))
    layer.load_state_dict({"q.weight": Wq, "k.weight": Wk, "v.weight": Wv, "out.weight": Wo})
    return layer(x, positions)
