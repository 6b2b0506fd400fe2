"""The masks that go by where a query and a key stand."""

from typing import Any

import torch
from torch import Tensor


def in_order(keep: Tensor, diagonal: int, causal: bool, given: dict[str, Any]) -> Tensor:
    """Causality, from which a prefix is exempt. In `keep`, each query's own position is on `diagonal`."""
    if (prefix := given.get("prefix", -1)) >= 0:
        return torch.cat([keep[..., :prefix], keep.tril(diagonal)[..., prefix:]], -1)
    return keep.tril(diagonal) if causal else keep


def patterned(keep: Tensor, diagonal: int, real: Tensor | bool, given: dict[str, Any]) -> Tensor:
    """Narrows `keep`, which is [B, H, T, S]."""
    own, keys = slice(diagonal, diagonal + keep.shape[2]), torch.arange(keep.shape[3], device=keep.device)
    if given.get("window_left", -1) >= 0:
        keep = keep.triu(diagonal - given["window_left"])
    if given.get("window_right", -1) >= 0:
        keep = keep.tril(diagonal + given["window_right"])
    if given.get("chunk", 0) > 0:
        start = real.int().argmax(-1, keepdim=True) if isinstance(real, Tensor) else 0
        chunks = (keys[None] - start).div(given["chunk"], rounding_mode="floor")
        keep = keep & (chunks[..., own].mT == chunks)
    if given.get("sparse_block", 0) > 0:
        blocks, is_global = keys // given["sparse_block"], keys < given.get("global_tokens", 0)
        local = (blocks[own, None] - blocks).abs() <= given.get("local_blocks", 0)
        keep = keep & (local | is_global[own, None] | is_global)
    return keep
