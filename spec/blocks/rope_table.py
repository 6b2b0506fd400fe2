"""Hugging Face's `rope_scaling` table, and what it does to RoPE's frequencies and magnitude."""

import math
from collections.abc import Mapping
from typing import Annotated, Literal

import msgspec
import numpy as np

from harness.base.errors import UsageError
from harness.base.expressions import evaluate
from harness.base.toml_file import convert
from harness.spec import Array, Scalar
from harness.spec.precision import SINGLE

ROPE_SCALING = "rope_scaling"
_Kind = Literal["default", "linear", "dynamic", "yarn", "llama3", "longrope", "proportional", "su", "mrope"]
_OLD_NAMES = {"su": "longrope", "mrope": "default"}
_Positive = Annotated[float, msgspec.Meta(gt=0, le=1e15)]
_Weight = Annotated[float, msgspec.Meta(ge=0, le=1e15)]  # 0 stands for the default
_Length = Annotated[int, msgspec.Meta(ge=2, le=1 << 23)]  # float32 holds every position below twice that
_Section = Annotated[tuple[Annotated[int, msgspec.Meta(ge=0)], ...], msgspec.Meta(min_length=3, max_length=3)]
_TRAINED = "original_max_position_embeddings max_position_embeddings"
# The keys that each type needs. Of several in one text, one will do.
_NEEDS = {
    "linear": ("factor",),
    "dynamic": ("factor", _TRAINED),
    "yarn": (_TRAINED, "factor max_position_embeddings"),
    "llama3": ("factor", "low_freq_factor", "high_freq_factor", _TRAINED),
    "longrope": ("short_factor", "long_factor", _TRAINED, "factor max_position_embeddings attention_factor"),
}
_UNIT = SINGLE.unit


class RopeTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The table's keys. `max_position_embeddings` is the config's, which some types read too."""

    rope_type: _Kind | None = None
    type: _Kind | None = None
    rope_theta: Annotated[float, msgspec.Meta(gt=1, le=1e15)] | None = None
    partial_rotary_factor: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0
    factor: _Positive | None = None
    original_max_position_embeddings: _Length | None = None
    max_position_embeddings: _Length | None = None
    attention_factor: _Positive | None = None
    beta_fast: _Weight = 0.0
    beta_slow: _Weight = 0.0
    mscale: _Weight = 0.0
    mscale_all_dim: _Weight = 0.0
    truncate: bool = True
    finetuned: bool = False  # in the first YaRN checkpoints' configs. It changes nothing
    low_freq_factor: _Weight | None = None
    high_freq_factor: _Positive | None = None
    short_factor: Annotated[tuple[_Positive, ...], msgspec.Meta(min_length=1)] = ()
    long_factor: Annotated[tuple[_Positive, ...], msgspec.Meta(min_length=1)] = ()
    mrope_section: _Section = ()
    mrope_interleaved: bool = False
    interleaved: bool = False  # Qwen3-Omni's name for the same

    @property
    def kind(self) -> str:
        name = self.rope_type or self.type or "default"
        return _OLD_NAMES.get(name, name)

    @property
    def trained(self) -> int:
        """The length that the model was trained at, or 0."""
        lengths = self.original_max_position_embeddings, self.max_position_embeddings
        return next(filter(None, lengths[:: -1 if self.kind == "dynamic" else 1]), 0)

    @property
    def stretch(self) -> float:
        """How many times longer the context has become."""
        longest = self.max_position_embeddings
        return self.factor or (longest / self.trained if longest and self.kind != "proportional" else 1.0)

    @property
    def reach(self) -> int:
        """How many positions to try: well past the trained length, and within the stretched one."""
        is_limited = 1 < self.stretch < 2 and self.kind != "dynamic"
        return int(self.trained * (self.stretch if is_limited else 2))

    @property
    def depends_on_length(self) -> bool:
        return self.kind in ("dynamic", "longrope")

    @property
    def pairs(self) -> int:
        """How many pairs of channels must turn, or 0 if any number may."""
        return sum(self.mrope_section) or len(self.short_factor) * (self.kind == "longrope")

    @property
    def share_turned(self) -> float:
        """Of a head's channels. `proportional` turns them all, the last ones by 0."""
        return 1.0 if self.kind == "proportional" else self.partial_rotary_factor

    @property
    def magnitude(self) -> float:
        """It multiplies the cosines and the sines, and so the scores twice."""
        if self.kind not in ("yarn", "longrope"):
            return 1.0
        if self.attention_factor:
            return self.attention_factor
        if self.kind == "longrope":
            return math.sqrt(1 + math.log(max(self.stretch, 1)) / math.log(self.trained))
        if self.mscale and self.mscale_all_dim:
            return self.gain(self.mscale) / self.gain(self.mscale_all_dim)
        return self.gain(1.0)

    def gain(self, mscale: float) -> float:
        return 1 + 0.1 * mscale * math.log(max(self.stretch, 1))

    def allows(self, turned: float) -> bool:
        """Whether it can turn that many channels. Dynamic NTK divides by that number less 2."""
        return turned == (2 * self.pairs or turned) and (turned > 2 or self.kind != "dynamic")

    def length_seen(self, length: Array | int) -> Array:
        """What the frequencies know of the length. Lengths that give the same here give the same ones."""
        longer = np.maximum(length, self.trained)
        seen: Array = longer if self.kind == "dynamic" else (longer > self.trained) & self.depends_on_length
        return seen

    def axes(self) -> Array:
        """For each pair, whether it turns by the time (0), the height (1) or the width (2)."""
        if not (self.mrope_interleaved or self.interleaved):
            return np.repeat(np.arange(3), self.mrope_section)
        turn, axis = np.divmod(np.arange(self.pairs), 3)
        return np.where(turn < np.take(self.mrope_section, axis), axis, 0)

    def rescaled(self, frequency: Array, radius: Array, base: float, length: Array) -> tuple[Array, Array]:
        """The frequencies of all pairs, and their radii. `length` is a column, with a row for each token."""
        if self.kind == "default":
            return frequency, radius
        ratio, error = self._ratio(frequency, radius, base, length)
        return frequency * ratio, radius * ratio + frequency * (error + 6 * _UNIT * ratio)

    def _ratio(self, frequency: Array, radius: Array, base: float, length: Array) -> tuple[Array, Array]:
        """New frequency over old, and how far float32 may move that."""
        pair, factor, trained = np.arange(len(frequency)), self.stretch, self.trained
        turned, exact = 2 * len(pair), np.zeros(1)
        if self.kind == "linear":
            return exact + 1 / factor, exact
        if self.kind == "proportional":
            return (pair < int(self.partial_rotary_factor * turned // 2)) / factor, exact
        if self.kind == "longrope":
            return 1 / np.where(length > trained, self.long_factor, self.short_factor), exact
        if self.kind == "dynamic":  # the base grows by growth^(R / (R - 2))
            whole, power = factor * np.maximum(length, trained) / trained, 2 * pair / (turned - 2)
            growth = whole - (factor - 1)
            ratio = growth**-power
            return ratio, ratio * power * _UNIT * (4 * (whole + factor) / growth + 6 * np.log(growth) + 4)
        if self.kind == "yarn":
            low, high = self._ramp(turned, base)
            along, drift = pair.astype(float), exact
        else:  # llama3 ramps down along the number of turns in the trained length
            low, high = self.high_freq_factor or 0.0, self.low_freq_factor or 0.0
            high = min(high, low * (1 - 1e-12))
            along, drift = (trained / math.tau * each for each in (frequency, radius))
        slack = (drift + 4 * _UNIT * (along + abs(low) + abs(high))) / abs(high - low) + 4 * _UNIT
        less, share, more = (np.clip((along - low) / (high - low) + s, 0, 1) for s in (-slack, 0, slack))
        return 1 - share + share / factor, (more - less) * max(1, 1 / factor)

    def _ramp(self, turned: int, base: float) -> tuple[float, float]:
        """YaRN's: the last pair that is kept, and the first that is divided by the factor."""
        low, high = (
            turned * math.log(self.trained / (math.tau * turns)) / (2 * math.log(base))
            for turns in (self.beta_fast or 32, self.beta_slow or 1)
        )
        low, high = (math.floor(low), math.ceil(high)) if self.truncate else (low, high)
        low, high = max(low, 0), min(high, turned - 1)
        return low, high + 0.001 * (low == high)

    def why_not(self) -> str:
        """What is wrong with keys that are each right by themselves."""
        if self.factor and not (self.rope_type or self.type):
            return 'it has a `factor`, and no `rope_type`. Add one, such as "linear" or "yarn"'
        for keys in map(str.split, _NEEDS.get(self.kind, ())):
            if all(getattr(self, key) in (None, ()) for key in keys):
                return f"{self.kind} needs `{'` or `'.join(keys)}`. Add it to the table, as the config has it"
        if self.type == "mrope" and not self.mrope_section:
            return "mrope needs `mrope_section`. Add it to the table"
        if self.mrope_section and not self.pairs:
            return "`mrope_section` gives no pair to any of the three positions. Correct it"
        counts = {len(self.short_factor), len(self.long_factor), self.pairs}
        if self.kind == "longrope" and len(counts) > 1:
            return "`short_factor` and `long_factor` need one number for each pair of channels that turns"
        if self.kind == "llama3" and (self.high_freq_factor or 0) < (self.low_freq_factor or 0):
            return "`high_freq_factor` is below `low_freq_factor`. Swap them"
        if self.kind == "yarn" and (self.beta_fast or 32) < (self.beta_slow or 1):
            return "`beta_fast` is below `beta_slow`. Swap them"
        return ""


PLAIN = RopeTable()
_PARSED: dict[str, RopeTable] = {}


def parsed(value: Scalar) -> RopeTable:
    """Raises UsageError for a bad table. None and an empty one are plain RoPE."""
    if (table := evaluate(value, {})) is None:
        return PLAIN
    if (text := repr(table)) not in _PARSED:
        source = f"The binding's option `{ROPE_SCALING}`"
        if not isinstance(table, dict):
            raise UsageError(
                f'{source} is {text}. Give a table, as in {{ rope_type = "linear", factor = 2 }}.'
            )
        if reason := (found := convert(table, RopeTable, 1, source)).why_not():
            raise UsageError(f"{source}: {reason}.")
        _PARSED[text] = found
    return _PARSED[text]


def table_of(options: Mapping[str, Scalar]) -> RopeTable:
    return PLAIN if options.get("rope") == "none" else parsed(options.get(ROPE_SCALING))
