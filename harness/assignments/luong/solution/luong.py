"""Luong's global attention, for one step of a decoder.

B is the batch size and S the padded length of the source. Queries and keys are both `width` wide.
"""

import math

import torch
from torch import Tensor, nn


class LuongAttention(nn.Module):
    """Scores each key against the query, reads the keys, and makes the attentional state."""

    def __init__(self, width: int, score: str = "general") -> None:
        """score is "dot", "general" or "concat". Raises ValueError for any other.

        Every score has these Linear layers, and uses those that it needs. None has a bias.

            general     width to width
            concat      2 * width to width
            v           width to 1
            combine     2 * width to width
        """
        super().__init__()
        if score not in ("dot", "general", "concat"):
            raise ValueError(f"there is no score called {score!r}")
        self.score = score
        self.general = nn.Linear(width, width, bias=False)
        self.concat = nn.Linear(2 * width, width, bias=False)
        self.v = nn.Linear(width, 1, bias=False)
        self.combine = nn.Linear(2 * width, width, bias=False)

    def forward(self, query: Tensor, keys: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Returns the context [B, width] and the weights [B, S]. Gradients flow through both.

            score   = query . key                       dot
                      query . general(key)              general
                      v(tanh(concat([query; key])))     concat
            weights = softmax(score)                    over the real positions, with no scale
            context = sum of weights * keys

        query is [B, width] and keys is [B, S, width]. Neither is changed.
        mask is boolean, [B, S], and True at real positions, of which each row has at least one.
        Padding gets a weight of exactly 0.
        """
        queries = query[:, None].expand_as(keys)
        if self.score == "dot":
            scores = (queries * keys).sum(dim=-1)
        elif self.score == "general":
            scores = (queries * self.general(keys)).sum(dim=-1)
        else:
            scores = self.v(torch.tanh(self.concat(torch.cat([queries, keys], dim=-1)))).squeeze(-1)
        if mask is not None:
            scores = scores.masked_fill(~mask, -math.inf)
        weights = scores.softmax(dim=-1)
        return (weights[..., None] * keys).sum(dim=1), weights

    def attentional_state(self, context: Tensor, query: Tensor) -> Tensor:
        """Returns tanh(combine([context; query])). All three are [B, width]."""
        return torch.tanh(self.combine(torch.cat([context, query], dim=-1)))
