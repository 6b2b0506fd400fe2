"""What Hugging Face's `rope_scaling` table does to RoPE."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[Any]


class ScaledRope:
    """For heads of `head` channels. The table's own base and rotated width come before the given ones."""

    def __init__(self, table: dict[str, Any] | None, head: int, base: float, turned: int) -> None:
        self.table = table = table or {}
        kind = table.get("rope_type", table.get("type", "default"))
        self.kind, self.head = "longrope" if kind == "su" else kind, head
        self.share = table.get("partial_rotary_factor", 1)
        self.theta: float = table.get("rope_theta", base)
        self.turned = turned if self.share == 1 or kind == "proportional" else int(head * self.share)
        limit = table.get("max_position_embeddings", 0)
        original = table.get("original_max_position_embeddings", limit)
        self.stretch: float = table.get("factor", limit / original if limit else 1)
        self.trained = limit or original if kind == "dynamic" else original

    def by_pair(self, positions: Floats) -> Floats:
        """[B, S] to [B, 1, S, 1]. With three positions a token, [3, B, S] to [B, 1, S, pairs]."""
        if positions.ndim == 2:
            return positions[:, None, :, None]
        sections = self.table.get("mrope_section", [self.turned // 2, 0, 0])
        chosen = np.repeat([0, 1, 2], sections)
        if self.table.get("mrope_interleaved") or self.table.get("interleaved"):
            chosen[:] = 0
            chosen[1 : 3 * sections[1] : 3], chosen[2 : 3 * sections[2] : 3] = 1, 2
        places: Floats = np.moveaxis(positions[chosen], 0, -1)[:, None]
        return places

    def applied(self, plain: Floats, positions: Floats) -> Floats:
        """The frequencies for a call at these positions."""
        self.length = int(positions.max()) + 1
        method = getattr(self, f"by_{self.kind}", None)
        scaled: Floats = method(plain) if method else plain
        return scaled

    def by_linear(self, plain: Floats) -> Floats:
        return plain / self.stretch

    def by_proportional(self, plain: Floats) -> Floats:
        still = np.arange(len(plain)) >= self.share * self.turned // 2
        return np.where(still, 0, self.by_linear(plain))

    def by_dynamic(self, plain: Floats) -> Floats:
        excess = max(self.length, self.trained) / self.trained
        growth = self.stretch * excess - (self.stretch - 1)
        wider = np.float64(growth) ** (self.turned / (self.turned - 2))  # times the base
        scaled: Floats = plain * wider ** -(np.arange(len(plain)) / len(plain))
        return scaled

    def by_yarn(self, plain: Floats) -> Floats:
        fast, slow = self.table.get("beta_fast") or 32, self.table.get("beta_slow") or 1
        low, high = self.pair_that_makes(fast), self.pair_that_makes(slow)
        if self.table.get("truncate", True):
            low, high = math.floor(low), math.ceil(high)
        low, high = max(low, 0), min(high, self.turned - 1)
        ramp = np.clip((np.arange(len(plain)) - low) / (high - low or 0.001), 0, 1)
        scaled: Floats = plain * (1 - ramp) + plain / self.stretch * ramp
        return scaled

    def pair_that_makes(self, turns: float) -> float:
        """That many turns in the trained length."""
        return self.turned * math.log(self.trained / (turns * math.tau), self.theta) / 2

    def by_llama3(self, plain: Floats) -> Floats:
        few, many = self.table["low_freq_factor"], self.table["high_freq_factor"]
        cycles = self.trained * plain / math.tau
        smooth = (cycles - few) / (many - few or 1)
        between = smooth * plain + (1 - smooth) * plain / self.stretch
        return np.select([cycles > many, cycles < few], [plain, plain / self.stretch], between)

    def by_longrope(self, plain: Floats) -> Floats:
        is_long = self.length > self.trained
        divisors = np.where(is_long, self.table["long_factor"], self.table["short_factor"])
        scaled: Floats = plain / divisors
        return scaled

    def magnitude(self) -> float:
        """Of the cosines and the sines."""
        if self.kind not in ("yarn", "longrope"):
            return 1.0
        if "attention_factor" in self.table:
            return float(self.table["attention_factor"])
        if self.kind == "longrope":
            return math.sqrt(1 + math.log(max(self.stretch, 1), self.trained))
        mine, every = self.table.get("mscale"), self.table.get("mscale_all_dim")
        return self.mscale(mine) / self.mscale(every) if mine and every else self.mscale(1)

    def mscale(self, weight: float) -> float:
        return 1 + 0.1 * weight * math.log(max(self.stretch, 1))
