"""RoPE's angles under Hugging Face's `rope_scaling` table, in torch."""

import math
from typing import Any

import torch
from torch import Tensor


def scaled_angles(
    positions: Tensor, pair: Tensor, base: float, table: dict[str, Any]
) -> tuple[Tensor, float]:
    """[B, S, pairs], from positions [B, S] or [3, B, S]; and the magnitude of their cosines and sines."""
    kind, turned = table.get("rope_type", table.get("type")), 2 * len(pair)
    base, limit = table.get("rope_theta", base), table.get("max_position_embeddings", 0)
    trained, length = table.get("original_max_position_embeddings", limit), int(positions.max()) + 1
    factor = table.get("factor") or (limit / trained if limit else 1)
    log_factor, magnitude = math.log(max(factor, 1)), 1.0
    if kind == "dynamic":
        base *= (1 + factor * max(length / (limit or trained) - 1, 0)) ** (turned / (turned - 2))
    rates = base ** (-2 * pair / turned)
    if kind in ("linear", "proportional"):
        share = table.get("partial_rotary_factor", 1) if kind == "proportional" else 1
        rates = rates / factor * (pair < share * turned // 2)
    elif kind == "llama3":
        low, high = table["low_freq_factor"], table["high_freq_factor"]
        kept = ((trained * rates / math.tau - low) / (high - low or 1e-12)).clamp(0, 1)
        rates = torch.lerp(rates / factor, rates, kept)
    elif kind == "yarn":
        betas = table.get("beta_fast") or 32, table.get("beta_slow") or 1
        low, high = (len(pair) * math.log(trained / math.tau / beta, base) for beta in betas)
        low, high = (math.floor(low), math.ceil(high)) if table.get("truncate", True) else (low, high)
        low, high = max(low, 0), min(high, turned - 1)
        rates = torch.lerp(rates, rates / factor, ((pair - low) / (high - low or 0.001)).clamp(0, 1))
        weights = table.get("mscale", 0), table.get("mscale_all_dim", 0)
        above, below = weights if all(weights) else (1, 0)
        magnitude = table.get("attention_factor", (10 + above * log_factor) / (10 + below * log_factor))
    elif kind in ("longrope", "su"):
        rates = rates / rates.new_tensor(table["long_factor" if length > trained else "short_factor"])
        magnitude = table.get("attention_factor", math.sqrt(1 + log_factor / math.log(trained)))
    return for_each_pair(positions, table) * rates, magnitude


def for_each_pair(positions: Tensor, table: dict[str, Any]) -> Tensor:
    if positions.ndim == 2:
        return positions[..., None]
    sections = table.get("mrope_section", [1])
    axes = [axis for axis, count in enumerate(sections) for _ in range(count)]
    if table.get("mrope_interleaved") or table.get("interleaved"):
        axes = [at % 3 if at < 3 * sections[at % 3] else 0 for at in range(len(axes))]
    return positions[axes].movedim(0, -1)
