"""A softmax written out, and a read that adds the positions up from the last to the first."""

import torch
from torch import Tensor, nn


def length_mask(lengths: Tensor, S: int) -> Tensor:
    ends = torch.as_tensor(lengths)
    _require(len(ends.shape) == 1 and not ends.dtype.is_floating_point, "one whole number a row")
    _require(bool(((ends >= 0) & (ends <= S)).all()), "every row to end inside the source")
    return ends.reshape(-1, 1) > torch.arange(S)


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise ValueError(f"expected {what}")


class AdditiveAttention(nn.Module):
    query_from = "previous"

    def __init__(self, d_query: int, d_key: int, d_attn: int, rng: object = None) -> None:
        super().__init__()
        _require(d_query > 0 and d_key > 0 and d_attn > 0, "positive sizes")
        self.query = nn.Linear(d_query, d_attn, bias=False)
        self.key = nn.Linear(d_key, d_attn)
        self.v = nn.Linear(d_attn, 1, bias=False)

    def project_keys(self, keys: Tensor) -> Tensor:
        return self.key.bias + torch.einsum("...k,ak->...a", keys, self.key.weight)

    def scores(self, query: Tensor, keys: Tensor, proj: Tensor | None = None) -> Tensor:
        inner = self.query(query)[:, None] + (proj if proj is not None else self.project_keys(keys))
        return torch.einsum("bsa,a->bs", torch.tanh(inner).flip(2), self.v.weight[0].flip(0))

    def forward(
        self, query: Tensor, keys: Tensor, mask: Tensor, proj: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        keep = torch.as_tensor(mask)
        _require(keep.ndim == 2 and not keep.dtype.is_floating_point, "a boolean matrix")
        _require(query.shape == (len(keep), self.query.in_features), "one query a row")
        _require(keys.shape == (*keep.shape, self.key.in_features), "one key a position")
        _require(proj is None or proj.shape == (*keep.shape, self.v.in_features), "one projection a position")
        energy = torch.where(keep.bool(), self.scores(query, keys, proj), -torch.inf)
        floor = energy.new_full((len(keep), 1), torch.finfo(energy.dtype).min)
        powers = torch.exp(energy - torch.cat([energy.detach(), floor], 1).amax(1, keepdim=True))
        weights = powers / (powers.flip(1).sum(1, keepdim=True) + ~keep.bool().any(1, keepdim=True))
        return torch.einsum("bs,bsk->bk", weights.flip(1), keys.flip(1)), weights
