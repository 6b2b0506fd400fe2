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
    if "documents" in given:
        ids = given["documents"][:, None, None]
        keep = keep & (ids[..., own].mT == ids)
    if given.get("mask_mod"):
        keep = keep & given["mask_mod"](*indices_of(keep, diagonal))
    return keep


def modified(scores: Tensor, diagonal: int, given: dict[str, Any]) -> tuple[Tensor, Tensor]:
    """The scores after any score_mod, and where that leaves them readable."""
    if not given.get("score_mod"):
        return scores, torch.ones_like(scores, dtype=torch.bool)
    # A function that ignores the score still gives q and k a gradient, of 0.
    scores = given["score_mod"](scores, *indices_of(scores, diagonal)) + 0 * scores
    return scores.nan_to_num(neginf=0), ~scores.isneginf()


def indices_of(pairs: Tensor, diagonal: int) -> tuple[Tensor, ...]:
    b, h, t, s = torch.meshgrid(*(torch.arange(n, device=pairs.device) for n in pairs.shape), indexing="ij")
    return b, h, t + diagonal, s
