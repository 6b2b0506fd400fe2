"""Dot-product attention with every option, in plain torch. It takes the numpy reference's arguments."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import dropout as drop
from torch.nn.functional import linear

from .torch_patterns import in_order, modified, patterned
from .torch_scaled_rope import scaled_angles
from .torch_scores import normalised, normed, with_position_biases

Cache = tuple[Tensor, Tensor, int]  # rotated keys, values, and the number of tokens so far


def attend(
    D: int,
    E: int = 0,
    cache: Cache | None = None,
    real: Tensor | bool = True,
    pairs: Tensor | bool = True,
    bias: Tensor | None = None,
    causal: bool = True,
    align: str = "bottom_right",
    window: int | None = None,
    scale: float | None = None,
    temperature: float = 1.0,
    softcap: float | None = None,
    dropout: float = 0.0,
    output_dropout: float = 0.0,
    training: bool = False,
    **given: Any,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Cache]:
    """The context, the weights, the output, the log-sum-exp and the new cache."""
    given = {name: value for name, value in given.items() if value is not None}
    q, k, v = (heads(given, D, names) for names in ("query", "keys query", "values keys query"))
    q, k = normed(q, "q", given), normed(k, "k", given)
    seen = cache[2] if cache else 0
    if given.get("rope", "none") != "none":
        starts = seen + (k.shape[2] - q.shape[2] if align == "bottom_right" else 0), seen
        q, k = (rotate(x, start, given) for x, start in zip((q, k), starts, strict=True))
    if "latent_query" in given:
        q, k, D = torch.cat([q, given["latent_query"]], 3), torch.cat([k, v], 3), D + v.shape[3]
    if cache:
        k, v = torch.cat([cache[0], k], 2), torch.cat([cache[1], v], 2)
    (_, H, T, _), (_, Hkv, S, _) = q.shape, k.shape

    scores = q @ k.repeat_interleave(H // Hkv, 1).mT * ((D**-0.5 if scale is None else scale) / temperature)
    if softcap:
        scores = softcap * torch.tanh(scores / softcap)
    diagonal = S - T if align == "bottom_right" else 0
    scores, keep = modified(scores, diagonal, given)
    scores = with_position_biases(scores, diagonal, causal, given)
    if bias is not None:
        scores = scores + bias
    keep = keep & real & pairs
    keep = in_order(keep, diagonal, causal, given)
    if window:
        keep = (keep if causal else keep.tril(diagonal + window - 1)).triu(diagonal - window + 1)
    keep = patterned(keep, diagonal, real, given)
    weights, lse = normalised(scores, keep, given)
    weights = drop(weights, dropout, training)
    context = weights @ v.repeat_interleave(H // Hkv, 1)
    merged = context.transpose(1, 2).flatten(2)
    output = linear(merged, given.get("Wo", merged.new_zeros(E, merged.shape[2])), given.get("b_o"))
    return context, weights, drop(output, output_dropout, training), lse, (k, v, seen + T)


def heads(given: dict[str, Any], width: int, names: str) -> Tensor:
    """The first of `names` that is given: as it is if it has heads, or else projected. x adds to it."""
    own: Any = next((given[name] for name in names.split() if name in given), None)
    has_heads = own is not None and own.ndim == 4
    if (x := given.get("x", None if has_heads else own)) is None:
        return torch.as_tensor(own)
    joined = linear(x, given["W" + names[0]], given.get("b_" + names[0]))
    split = joined.reshape(*x.shape[:2], -1, width).transpose(1, 2)
    return split + own if has_heads else split


def rotate(x: Tensor, start: int, given: dict[str, Any]) -> Tensor:
    """As a matrix for each position, with one 2 x 2 block for each pair of channels."""
    layout, base, turned = given["rope"], given["base"], given["rotary_dim"]
    table = given.get("rope_scaling", {})
    if "partial_rotary_factor" in table and table.get("rope_type", table.get("type")) != "proportional":
        turned = int(turned * table["partial_rotary_factor"])
    exact = torch.promote_types(x.dtype, torch.float32)
    pair = torch.arange(turned // 2, device=x.device)
    a, b = (pair, pair + turned // 2) if layout == "half" else (2 * pair, 2 * pair + 1)
    positions = given.get("positions", torch.arange(start, start + x.shape[2], device=x.device)[None])
    angles, size = scaled_angles(given.get("mrope_positions", positions), pair.to(exact), base, table)
    matrix = torch.eye(x.shape[-1], dtype=exact, device=x.device).repeat(*angles.shape[:2], 1, 1)
    matrix[..., a, a] = matrix[..., b, b] = size * angles.cos()
    matrix[..., b, a], matrix[..., a, b] = size * angles.sin(), -size * angles.sin()
    return torch.einsum("bsij,bhsj->bhsi", matrix.to(x.dtype), x)
