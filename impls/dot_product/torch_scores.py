"""ALiBi, T5's buckets, sinks, QK-norm and the log-sum-exp, for the torch reference."""

import math
from typing import Any

import torch
from torch import Tensor


def normed(x: Tensor, name: str, given: dict[str, Any]) -> Tensor:
    if (form := given.get("qk_norm", "none")) == "none":
        return x
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    squares = wide.square().mean((1, 3) if form == "all_heads" else 3, keepdim=True)
    eps: float = given["norm_eps"]
    x = (wide * (squares * (x.shape[3] if form == "l2" else 1) + eps).rsqrt()).to(x.dtype)
    gain: Tensor | None = given.get(name + "_gain", given.get(name + "_head_gains"))
    offset: float = given.get("gain_offset", 0.0)
    return x if gain is None else x * (gain.unsqueeze(-2) + offset)


def with_position_biases(scores: Tensor, first: int, causal: bool, given: dict[str, Any]) -> Tensor:
    """`first` is the position of the first query."""
    _, H, T, S = scores.shape
    keys = torch.arange(S, device=scores.device)
    relative = keys - torch.arange(first, first + T, device=scores.device)[:, None]
    if given.get("alibi") or "alibi_slopes" in given:
        n = 2 ** math.floor(math.log2(H))
        powers = [*range(2, 2 * n + 1, 2), *range(1, 2 * (H - n), 2)]
        slopes = given.get("alibi_slopes", scores.new_tensor([[2 ** (-4 * each / n) for each in powers]]))
        steps = keys if given["alibi_origin"] == "first_key" else -relative.abs()
        scores = scores + slopes[..., None, None] * steps
    if "relative_bias" in given:
        scores = scores + given["relative_bias"].T[:, bucket_of(relative, causal, given)]
    return scores


def bucket_of(relative: Tensor, causal: bool, given: dict[str, Any]) -> Tensor:
    """By the distance at which each bucket starts."""
    both = {"auto": not causal, "both": True, "past": False}[given["bucket_sides"]]
    count: int = given["num_buckets"] // (1 + both)
    exact, spans = count // 2, count - count // 2
    far = (exact * (given["max_distance"] / exact) ** (step / spans) for step in range(spans))
    starts = relative.new_tensor([*range(1, exact), *(math.ceil(start - 1e-6) for start in far)])
    if not both:
        return torch.bucketize(-relative, starts, right=True)
    return torch.bucketize(relative.abs(), starts, right=True) + count * (relative > 0)


def normalised(scores: Tensor, keep: Tensor, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The weights and the log-sum-exp."""
    S = scores.shape[3]
    if "sinks" in given:
        scores = torch.cat([scores, given["sinks"][:, None, None].expand_as(scores[..., :1])], 3)
        keep = torch.cat([keep, torch.ones_like(keep[..., :1])], 3)
    # A row of nothing but -inf would give NaN, so an empty row is left unmasked and zeroed afterwards.
    empty = ~keep.any(-1, keepdim=True)
    masked = scores.masked_fill(~keep & ~empty, -math.inf)
    convention = {"-inf": -math.inf, "+inf": math.inf}.get(given.get("empty_lse", ""), 0)
    lse = masked.logsumexp(-1).masked_fill(empty[..., 0], convention)
    return masked.softmax(-1).masked_fill(empty, 0)[..., :S], lse
