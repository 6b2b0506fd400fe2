"""The scale and the frequencies that a config gives a layer. Each is None unless the config is clear."""

import numpy as np
import torch
from torch import Tensor

from harness.scanning.formulas.declared import LayerConfig
from harness.scanning.formulas.formula import LayerFormula
from harness.scanning.formulas.rotations import Rotation


def expected_scale(formula: LayerFormula, config: LayerConfig) -> tuple[float | None, str]:
    """With the key that gives it, or none if it is only the usual scale."""
    if formula.width is None or not config.is_clear("scale"):
        return None, ""
    scale, key = config.scale(formula.width)
    return (None, "") if config.scaling else (scale, key)


def expected_frequencies(formula: LayerFormula, config: LayerConfig) -> Tensor | None:
    """Of the pairs that turn, fastest first."""
    if formula.width is None or not config.rope or config.scaling:
        return None
    share = config.get("rotary_pct") or config.rope.get("partial_rotary_factor", 1)
    stated = [
        config.get("qk_rope_head_dim"),
        config.get("rotary_dim"),
        share != 1 and int(formula.width * share),
    ]
    widths = [each + each % 2 for each in stated if each] or [formula.width]
    turned = formula.rotation.width if formula.rotation and formula.rotation.width in widths else widths[0]
    return torch.from_numpy(float(config.rope["rope_theta"]) ** -(np.arange(0, turned, 2) / turned))


def turns_at(rotation: Rotation | None, frequencies: Tensor | None, tolerance: float) -> bool:
    if rotation is None or rotation.frequencies is None or frequencies is None:
        return False
    speeds = rotation.frequencies.abs().sort(descending=True).values
    return speeds.shape == frequencies.shape and torch.allclose(speeds, frequencies, 2 * tolerance, 1e-7)
