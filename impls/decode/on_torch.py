"""Causal attention with a KV cache, in torch."""

import torch
from torch import Tensor
from torch.nn.functional import linear

Cache = tuple[Tensor, Tensor, Tensor]  # rotated keys, values, and their positions


def step(
    cache: Cache | None,
    sizes: tuple[int, ...],
    window: int | None,
    scale: float | None,
    rotary: tuple[str, float, int],
    **arrays: Tensor,
) -> tuple[Tensor, Tensor, Cache]:
    """For one chunk: the context, the output and the new cache. `sizes` are B, S, H, Hkv, D and E."""
    batch, length, heads, key_heads, width, model_width = sizes

    def project(layer: str, name: str) -> Tensor:
        if arrays["x"] is None:
            return arrays[name]
        joined = linear(arrays["x"], arrays["W" + layer], arrays["b_" + layer])
        split = joined.view(batch, length, -1, width).transpose(1, 2)
        return split if arrays[name] is None else split + arrays[name]

    query, keys, values = project("q", "query"), project("k", "keys"), project("v", "values")
    asking = held = torch.arange(length, device=query.device) + (cache[2][-1] + 1 if cache else 0)
    query, keys = rotate(query, asking, *rotary), rotate(keys, asking, *rotary)
    if cache:
        keys, values = torch.cat([cache[0], keys], 2), torch.cat([cache[1], values], 2)
        held = torch.cat([cache[2], asking])

    behind = asking[:, None] - held
    hidden = (behind < 0) | (behind >= window) if window else behind < 0
    group, scale = heads // key_heads, width**-0.5 if scale is None else scale
    scores = query @ keys.repeat_interleave(group, 1).mT * scale
    context = scores.masked_fill(hidden, -torch.inf).softmax(-1) @ values.repeat_interleave(group, 1)
    merged = context.transpose(1, 2).flatten(2)
    Wo = merged.new_zeros(model_width, heads * width) if arrays["Wo"] is None else arrays["Wo"]
    needed = ~hidden[-1]
    return (
        context,
        linear(merged, Wo, arrays["b_o"]),
        (keys[:, :, needed], values[:, :, needed], held[needed]),
    )


def rotate(x: Tensor, positions: Tensor, layout: str, base: float, turned: int) -> Tensor:
    """As a matrix for each position, with one 2 x 2 block for each pair of channels."""
    if layout == "none":
        return x
    exact = torch.promote_types(x.dtype, torch.float32)
    pair = torch.arange(turned // 2, device=x.device)
    a, b = (pair, pair + turned // 2) if layout == "half" else (2 * pair, 2 * pair + 1)
    angles = positions[:, None] * base ** (-2 * pair.to(exact) / turned)
    matrix = torch.eye(x.shape[-1], dtype=exact, device=x.device).repeat(len(positions), 1, 1)
    matrix[:, a, a] = matrix[:, b, b] = angles.cos()
    matrix[:, b, a], matrix[:, a, b] = angles.sin(), -angles.sin()
    return torch.einsum("sij,bhsj->bhsi", matrix.to(x.dtype), x)
