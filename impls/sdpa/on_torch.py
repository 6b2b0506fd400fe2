"""Scaled dot-product attention in plain torch."""

import math

from torch import Tensor


def attend(
    query: Tensor,  # [B, H, T, D]
    keys: Tensor,  # [B, Hkv, S, D]
    values: Tensor,  # [B, Hkv, S, Dv]
    real: Tensor,  # [B, S], False at padding
    pairs: Tensor,  # [B, H, T, S], True where a query may read
    bias: Tensor | None,
    causal: bool,
    align: str,
    window: int | None,
    scale: float | None,
    temperature: float,
) -> tuple[Tensor, Tensor]:
    """The context and the weights."""
    (_, H, T, D), (_, Hkv, S, _) = query.shape, keys.shape
    keys, values = keys.repeat_interleave(H // Hkv, 1), values.repeat_interleave(H // Hkv, 1)
    scores = query @ keys.mT * ((1 / math.sqrt(D) if scale is None else scale) / temperature)
    if bias is not None:
        scores = scores + bias

    keep = real[:, None, None] & pairs
    diagonal = S - T if align == "bottom_right" else 0
    if causal:
        keep = keep.tril(diagonal)
    if window is not None:
        keep = keep.tril(diagonal + window - 1).triu(diagonal - window + 1)

    # A row of nothing but -inf would give NaN, so an empty row is left unmasked and zeroed afterwards.
    empty = ~keep.any(-1, keepdim=True)
    weights = scores.masked_fill(~keep & ~empty, -math.inf).softmax(-1).masked_fill(empty, 0)
    return weights @ values, weights
