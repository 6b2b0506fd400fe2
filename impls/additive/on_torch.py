"""Bahdanau additive attention."""

import torch
from torch import Tensor, nn
from torch.nn import Linear


def length_mask(lengths: Tensor, S: int) -> Tensor:
    """True at the first `lengths[b]` of the S positions of row b."""
    lengths = torch.as_tensor(lengths)
    if lengths.ndim != 1 or lengths.is_floating_point():
        raise ValueError("lengths must be a 1-D tensor of integers")
    if (lengths < 0).any() or (lengths > S).any():
        raise ValueError("each length must lie in [0, S]")
    return torch.arange(S, device=lengths.device) < lengths[:, None]


def _softmax(logits: Tensor, axis: int) -> Tensor:
    """Zeros, where torch's softmax gives NaN, for a row that is all -inf."""
    empty = logits.isneginf().all(axis, keepdim=True)
    return logits.masked_fill(empty, 0.0).softmax(axis).masked_fill(empty, 0.0)


class AdditiveAttention(nn.Module):
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: object = None) -> None:
        super().__init__()
        if min(d_query, d_key, d_attn) < 1:
            raise ValueError("each size must be at least 1")
        self.query = Linear(d_query, d_attn, bias=False)
        self.key = Linear(d_key, d_attn, bias=True)
        self.v = Linear(d_attn, 1, bias=False)

    def project_keys(self, keys: Tensor) -> Tensor:
        """U k + b, [B, S, A]. It is the same at every decoder step."""
        projected: Tensor = self.key(keys)
        return projected

    def scores(self, query: Tensor, keys: Tensor, proj: Tensor | None = None) -> Tensor:
        """v . tanh(W q + U k + b), [B, S], not masked."""
        if proj is None:
            proj = self.project_keys(keys)
        asked = self.query(query)[:, None, :]
        hidden = torch.tanh(proj + asked)
        energy: Tensor = self.v(hidden)[:, :, 0]
        return energy

    def forward(
        self, query: Tensor, keys: Tensor, mask: Tensor, proj: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The context [B, Dk] and the weights [B, S]."""
        mask = torch.as_tensor(mask)
        self._validate(query, keys, mask, proj)
        scores = self.scores(query, keys, proj)
        padding = torch.logical_not(mask)
        masked = torch.masked_fill(scores, padding, float("-inf"))
        weights = _softmax(masked, axis=-1)
        context = (weights[:, None, :] @ keys)[:, 0, :]
        return context, weights

    def _validate(self, query: Tensor, keys: Tensor, mask: Tensor, proj: Tensor | None) -> None:
        d_attn, d_key = self.key.weight.shape
        if keys.ndim != 3 or keys.shape[2] != d_key:
            raise ValueError("keys must be [B, S, d_key]")
        B, S = keys.shape[:2]
        if query.shape != (B, self.query.weight.shape[1]):
            raise ValueError("query must be [B, d_query]")
        if mask.shape != (B, S):
            raise ValueError("mask must be [B, S]")
        if mask.is_floating_point():
            raise ValueError("mask must be boolean")
        if proj is not None and proj.shape != (B, S, d_attn):
            raise ValueError("proj must be [B, S, d_attn]")
