"""The scale and the frequencies that a config gives a layer. Each is None unless the config is clear."""

import copy
import sys

import numpy as np
import torch
from torch import Tensor

from harness.base.errors import UsageError
from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.formula import LayerFormula
from harness.scanning.formulas.rotations import Rotation
from harness.spec.blocks.rope_table import RopeTable, parsed


def expected_scale(formula: LayerFormula, config: LayerConfig) -> tuple[float | None, str]:
    """With the key that gives it, or none if it is only the usual scale."""
    if formula.width is None or not config.is_clear("scale"):
        return None, ""
    scale, key = config.scale(formula.width)
    if config.rope and (table := rope_table(config)) is None:
        return None, ""
    if config.rope and table and config.get("kv_lora_rank") and table.kind != "default":
        scale *= table.gain(table.mscale_all_dim) ** 2
    return scale * rope_gain(formula, config), key


def rope_gain(formula: LayerFormula, config: LayerConfig) -> float:
    """The share of the recorded scale that is due to RoPE's tables, as under YaRN."""
    turns_all = formula.rotation and formula.rotation.width == formula.width
    return table.magnitude**2 if config.rope and turns_all and (table := rope_table(config)) else 1.0


def library_scales(config: LayerConfig) -> list[float]:
    """The `scaling` of each layer that transformers itself builds from this config."""
    try:
        with torch.device("meta"):
            model = sys.modules["transformers"].AutoModel.from_config(copy.deepcopy(config.source))
    except Exception:  # it has no model for a config of the user's own
        return []
    scales = (getattr(module, "scaling", None) for module in model.modules())
    return [each for each in scales if isinstance(each, int | float)]


def expected_frequencies(formula: LayerFormula, config: LayerConfig) -> Tensor | None:
    """Of the pairs that turn, fastest first."""
    if formula.width is None or not config.rope or (table := rope_table(config)) is None:
        return None
    share = config.get("rotary_pct") or table.share_turned
    turned = config.get("qk_rope_head_dim") or int(formula.width * share)
    # Beside a table of RoPE's parameters, the older key `rotary_dim` may be a leftover.
    if (older := config.get("rotary_dim")) and not (formula.rotation and formula.rotation.width == turned):
        turned = older
    if table.kind in ("longrope", "dynamic") and not table.allows(turned):
        return None
    base = float(config.rope["rope_theta"])
    plain = base ** -(np.arange(0, turned, 2) / turned)
    scaled = table.rescaled(plain, 0 * plain, base, np.array([[formula.keys]]))[0].ravel()
    return torch.from_numpy(scaled[scaled > 0]).sort(descending=True).values


def turns_at(rotation: Rotation | None, frequencies: Tensor | None, tolerance: float) -> bool:
    if rotation is None or rotation.frequencies is None or frequencies is None:
        return False
    speeds = rotation.frequencies.abs().sort(descending=True).values
    return speeds.shape == frequencies.shape and torch.allclose(speeds, frequencies, 2 * tolerance, 1e-7)


def rope_table(config: LayerConfig) -> RopeTable | None:
    """None if it has a key or a type that we do not know."""
    longest = config.get("max_position_embeddings")
    scaled = config.scaling and isinstance(longest, int) and longest <= 1 << 23
    try:
        return parsed({**({"max_position_embeddings": longest} if scaled else {}), **config.rope})
    except UsageError:
        return None
