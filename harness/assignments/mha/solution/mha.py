"""Multi-head attention.

B is the batch size, T the number of queries and S the number of keys.
"""

import math

import torch
from torch import Tensor, nn


class MultiHeadAttention(nn.Module):
    """Projects its inputs, attends in each head, merges the heads and projects again."""

    def __init__(self, d_model: int, n_heads: int, dropout: float = 0.0) -> None:
        """Has four Linear layers from d_model to d_model, with biases: q_proj, k_proj, v_proj and out_proj.

        Each head is D = d_model / n_heads wide, and head h owns channels h * D to (h + 1) * D - 1.
        Raises ValueError if n_heads does not divide d_model.
        """
        super().__init__()
        if d_model % n_heads:
            raise ValueError(f"{n_heads} heads do not divide a width of {d_model}")
        self.n_heads = n_heads
        self.q_proj = nn.Linear(d_model, d_model)
        self.k_proj = nn.Linear(d_model, d_model)
        self.v_proj = nn.Linear(d_model, d_model)
        self.out_proj = nn.Linear(d_model, d_model)
        self.dropout = nn.Dropout(dropout)

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, causal: bool = False
    ) -> Tensor:
        """Returns [B, T, d_model].

            q, k, v = q_proj(query), k_proj(key), v_proj(value)     each split into heads
            weights = dropout(softmax(q k^T / sqrt(D)))             over the keys that may be read
            output  = out_proj(the heads of weights v, side by side)

        query is [B, T, d_model]; key and value are [B, S, d_model]. None of them is changed.
        mask is boolean, [B, S], and True at real keys. The others are padding, and get no weight.
        With causal, query t may read only keys 0 to t. Each query may read at least one key.

        Dropout acts only in training mode. It zeroes each weight independently with probability
        `dropout`, and divides the others by 1 - dropout.
        """
        q, k, v = (
            x.unflatten(-1, (self.n_heads, -1)).transpose(1, 2)
            for x in (self.q_proj(query), self.k_proj(key), self.v_proj(value))
        )
        scores = q @ k.transpose(-2, -1) / math.sqrt(q.shape[-1])
        keep = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device)
        if causal:
            keep = keep.tril()
        if mask is not None:
            keep = keep & mask[:, None, None, :]
        weights = self.dropout(scores.masked_fill(~keep, -math.inf).softmax(dim=-1))
        merged = (weights @ v).transpose(1, 2).reshape(query.shape)
        output: Tensor = self.out_proj(merged)
        return output
