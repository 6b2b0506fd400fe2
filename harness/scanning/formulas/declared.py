"""What a model's config says of one layer. A key that is not understood makes its topic unclear."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from harness.scanning.recording import Computation

# For each topic: the keys that may bear on it, and those of them whose meaning is known.
_TOPICS = {
    "scale": (
        r"(att\w*|qk|query|key|softmax|logit|log)_\w*(scal|multipl|temp)|scal\w*_(att|qk|query)|^mup|_mup",
        "query_pre_attn_scalar attention_multiplier softmax_scale scale_attn_weights logits_scaling "
        "scale_attn_by_inverse_layer_idx logit_scale",
    ),
    "rope": (
        r"rope|rotary|nope|alibi|position_embeddings?_type",
        "rope_parameters rope_scaling rope_theta partial_rotary_factor rotary_dim rotary_pct no_rope_layers "
        "no_rope_layer_interval qk_rope_head_dim qk_nope_head_dim rope_interleave",
    ),
    "mask": (
        r"window|(^|_)(local|global)_(?!experts)|_(local|global)$|att\w*_(chunk|type)|chunk_len|sparse_(?!step)"
        r"|index_|block_size|dilat",
        "sliding_window use_sliding_window max_window_layers sliding_window_pattern attention_chunk_size",
    ),
    "softcap": (r"att\w*cap|^(logits_)?soft_?cap", "attn_logit_softcapping"),
}
_PER_LAYER = re.compile(r"layer|block|index|ids|idx|pattern")
_BOOKKEEPING = re.compile(r"^_|token|^architectures$|^(out|stage)_")


@dataclass(frozen=True, eq=False)
class LayerConfig:
    """The nearest Hugging Face config around a layer. Any other counts as none: its keys are unknown."""

    values: Mapping[str, Any]
    index: int | None = None
    depth: int = 0
    source: Any = None  # the config itself

    def __bool__(self) -> bool:
        return bool(self.values)

    def get(self, *keys: str) -> Any:
        """The first of them that is set, and this layer's item if it is a list with one for each."""
        value = next((self.values[key] for key in keys if self.values.get(key) is not None), None)
        if not isinstance(value, list | tuple):
            return value
        return value[self.index] if self.index is not None and self.index < len(value) >= self.depth else None

    def is_clear(self, topic: str) -> bool:
        about, known = _TOPICS[topic]
        keys = (key for key in self.values if re.search(about, key) and key not in known.split())
        # `alibi = false` changes nothing, where `use_rope = false` does.
        return not any(self.values[key] or (self.values[key] is False and "ro" in key) for key in keys)

    def kind(self, about: str = "") -> tuple[tuple[str, str], ...]:
        """What the config says of this layer and not of all: its item in each list, under matching keys."""
        said = []
        for key, value in self.values.items():
            if not re.search(about, key) or _BOOKKEEPING.search(key):
                continue
            if isinstance(value, list | tuple) and len(value) >= self.depth:
                said.append((key, repr(self.get(key))))
            if (
                isinstance(value, list | tuple)
                and _PER_LAYER.search(key)
                and len(set(map(repr, value))) == len(value)
            ):
                said.append((key, str(self.index in value)))
        return tuple(said)

    @property
    def layer_type(self) -> Any:
        return self.get("layer_types")

    @property
    def has_layer_types(self) -> bool:
        return bool(self.values.get("layer_types"))

    @cached_property
    def rope(self) -> Mapping[str, Any]:
        """This layer's table of RoPE's parameters. Empty if the config gives none, or turns it off here."""
        table = self.get("rope_parameters", "rope_scaling") or {}
        if not isinstance(table, dict):
            return {}
        if any(isinstance(each, dict) for each in table.values()):
            table = table.get(self.layer_type) or {}
        outer = {key: self.get(key) for key in ("rope_theta", "partial_rotary_factor")}
        table = {key: value for key, value in (*outer.items(), *table.items()) if value is not None}
        # Despite its name, a 1 in `no_rope_layers` marks a layer that has RoPE.
        return table if table.get("rope_theta") and self.get("no_rope_layers") != 0 else {}

    @property
    def scaling(self) -> str:
        return str(self.rope.get("rope_type") or self.rope.get("type") or "").replace("default", "")

    @property
    def window(self) -> int | None:
        window = self.get("sliding_window")
        slides = self.layer_type == "sliding_attention" or not self.has_layer_types
        if not (slides and isinstance(window, int) and window > 0) or self.get("use_sliding_window") is False:
            return None
        return window

    def scale(self, width: int) -> tuple[float, str]:
        """The scale, and the key that says so. With no such key it is the usual one."""
        scale, source = width**-0.5, ""
        if self.get("d_kv") and self.get("relative_attention_num_buckets"):
            scale = 1.0  # by this convention it is folded into the initial weights
        if self.get("scale_attn_weights") is not None:
            scale, source = scale if self.get("scale_attn_weights") else 1.0, "scale_attn_weights"
        for key, power in {
            "query_pre_attn_scalar": -0.5,
            "attention_multiplier": 1,
            "softmax_scale": 1,
        }.items():
            if isinstance(value := self.get(key), int | float) and value > 0:
                scale, source = value**power, key
        if self.get("scale_attn_by_inverse_layer_idx"):
            scale /= (self.index or 0) + 1
        return scale, source


def config_of(found: Computation, cache: dict[int, dict[str, Any]]) -> LayerConfig:
    """`cache` keeps each config's values, which take a while to collect."""
    for call in reversed(found.stack[: found.depth + 1]):
        config = getattr(call.module, "config", None)
        if hasattr(config, "model_type") and hasattr(config, "to_dict"):
            break
    else:
        return LayerConfig({})
    index = getattr(found.module, "layer_idx", None)
    if not isinstance(index, int):
        numbers = re.findall(r"\.(\d+)(?=\.|$)", f".{found.layer}")
        index = int(numbers[0]) if len(numbers) == 1 else None
    if id(config) not in cache:
        cache[id(config)] = _values(config)
    values = cache[id(config)]
    overrides = values.get("per_layer_config")
    if isinstance(overrides, dict):
        by_number = {str(key).lstrip("0"): each for key, each in overrides.items()}
        own = by_number.get(str(index).lstrip("0"), {})
        values = {**values, **own, "per_layer_config": [own] * (values.get("num_hidden_layers") or 1)}
    depth = values.get("num_hidden_layers")
    return LayerConfig(values, index, depth if isinstance(depth, int) else 1, config)


def _values(config: Any) -> dict[str, Any]:
    values: dict[str, Any] = config.to_dict()
    # Some write their lists in an older layout than the one that the layers read.
    values |= {key: each for key, each in vars(config).items() if key in values and type(each) in (int, list)}
    for inner in [each for key, each in values.items() if key in ("attn_config", "attention_config")]:
        values |= inner if isinstance(inner, dict) else {}
    for key in (
        "layer_types",
        "num_hidden_layers",
        "num_attention_heads",
        "sliding_window",
    ):  # may be derived
        if key not in values:
            with suppress(Exception):
                values[key] = getattr(config, key)
    return values
