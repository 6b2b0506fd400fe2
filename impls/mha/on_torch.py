"""Multi-head attention in plain torch."""

import math
from typing import Any

from torch import Tensor
from torch.nn import functional


def attend(
    query: Tensor,  # [B, T, E]
    keys: Tensor | None,  # [B, S, Dk]; the query, if None
    values: Tensor | None,  # [B, S, Dv]; the keys, if None
    real: Tensor,  # [B, S], False at padding
    pairs: Tensor,  # [B, H, T, S], True where a query may read
    bias: Tensor | None,
    causal: bool,
    align: str,
    scale: float | None,
    dropout: float,
    training: bool = False,
    **layers: Any,  # Wq, Wk, Wv and Wo as [out, in]; b_q, b_k, b_v and b_o or None
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, each head's context and each head's weights."""
    _, H, T, S = pairs.shape
    keys = query if keys is None else keys
    values = keys if values is None else values

    def linear(name: str, x: Tensor) -> Tensor:
        return functional.linear(x, layers[f"W{name}"], layers[f"b_{name}"])

    def heads(name: str, x: Tensor) -> Tensor:
        return linear(name, x).reshape(*x.shape[:2], H, -1).transpose(1, 2)

    q, k, v = heads("q", query), heads("k", keys), heads("v", values)
    scores = q @ k.mT / math.sqrt(q.shape[-1]) if scale is None else q @ k.mT * scale
    scores = scores if bias is None else scores + bias

    hidden = ~(real[:, None, None] & pairs)
    if causal:
        hidden = hidden | hidden.new_ones(T, S).triu(1 + (S - T if align == "bottom_right" else 0))
    # A row of nothing but -inf would give NaN, so an empty row's scores are set to 0.
    scores = scores.masked_fill(hidden, -math.inf).masked_fill(hidden.all(-1, keepdim=True), 0)
    weights = functional.dropout(scores.softmax(-1).masked_fill(hidden, 0), dropout, training)

    context = weights @ v
    merged = context.transpose(1, 2).flatten(2)
    return merged if layers["Wo"] is None else linear("o", merged), context, weights
