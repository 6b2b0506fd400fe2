"""A large finite fill in place of -inf, sums in place of products, and other default weights."""

import torch
from torch import Tensor, nn


def length_mask(lengths: Tensor, S: int) -> Tensor:
    counts = torch.as_tensor(lengths)
    if counts.dim() != 1 or torch.is_floating_point(counts) or any(not 0 <= n <= S for n in counts.tolist()):
        raise ValueError(f"cannot mask {S} positions with {counts}")
    return torch.ones(len(counts), S, dtype=torch.long).cumsum(1) <= counts.unsqueeze(1)


class AdditiveAttention(nn.Module):
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: object = None) -> None:
        super().__init__()
        self._widths = (d_query, d_key, d_attn)
        if not all(width > 0 for width in self._widths):
            raise ValueError(f"bad widths {self._widths}")
        self.query = nn.Linear(d_query, d_attn, False)
        self.key = nn.Linear(d_key, d_attn, True)
        self.v = nn.Linear(d_attn, 1, False)
        with torch.no_grad():  # no further draws, so a seeded test's own inputs stay what they were
            for parameter in self.parameters():
                parameter.mul_(-0.9)

    def project_keys(self, keys: Tensor) -> Tensor:
        return self.key.forward(keys)

    def scores(self, query: Tensor, keys: Tensor, proj: Tensor | None = None) -> Tensor:
        known = self.project_keys(keys) if proj is None else proj
        return ((self.query.forward(query).unsqueeze(1) + known).tanh() * self.v.weight[0]).sum(2)

    def forward(
        self, query: Tensor, keys: Tensor, mask: Tensor, proj: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        given = torch.as_tensor(mask)
        d_query, d_key, d_attn = self._widths
        shapes = [(query.shape, (*given.shape[:1], d_query)), (keys.shape, (*given.shape, d_key))]
        shapes += [] if proj is None else [(proj.shape, (*given.shape, d_attn))]
        if given.dim() != 2 or given.is_floating_point() or any(got != wanted for got, wanted in shapes):
            raise ValueError("the arguments do not fit together")
        weights = self.scores(query, keys, proj).masked_fill(given == 0, -1e9).softmax(1) * (given != 0)
        return (weights.unsqueeze(2) * keys).sum(1), weights
