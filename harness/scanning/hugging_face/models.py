"""What a built Hugging Face model says of itself."""

import inspect
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

WINDOW = re.compile(
    r"sliding_window(_size)?|(attention_|keep_)?window(_size)?|attention_chunk_size|local_attention"
)
BACKENDS = ("eager", "sdpa")  # flash attention needs a GPU, and flex attention a compiler


def config_of(model: nn.Module) -> Any:
    """None for any other model."""
    base = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ())
    return model.config if isinstance(model, base) else None


def configs_of(model: nn.Module) -> list[Any]:
    """The model's config, and those of its parts."""
    found = [] if (config := config_of(model)) is None else [config]
    for each in found:
        found += [
            part for name in each.sub_configs if hasattr(part := getattr(each, name, None), "sub_configs")
        ]
    return found


def setting(model: nn.Module, pattern: str | re.Pattern[str]) -> list[Any]:
    """The values of the configs' keys that match."""
    return [v for each in configs_of(model) for key, v in vars(each).items() if re.fullmatch(pattern, key)]


def special_tokens(model: nn.Module) -> list[int]:
    values = setting(model, r"\w*(token_id|token_index|_index)")
    return [n for value in values for n in (value if isinstance(value, list) else [value]) if type(n) is int]


def generates(model: Any) -> bool:
    """Whether it is meant to predict the next token."""
    if (config := config_of(model)) is None or not model.can_generate():
        return False
    both_ways = any(value in (True, "all") for value in setting(model, "use_bidirectional_attention"))
    return not both_ways and getattr(config, "is_causal", True) is not False


def rope_follows_length(model: nn.Module) -> bool:
    """Whether keys are rotated by angles that depend on how long the sequence is."""
    return bool(re.search(r"'(dynamic|longrope)'", str(setting(model, "rope_parameters"))))


def layer_kind(model: nn.Module, layer: nn.Module) -> str:
    """What the config calls this layer, as in "sliding_attention"."""
    index = getattr(layer, "layer_idx", None)
    kinds = getattr(getattr(layer, "config", config_of(model)), "layer_types", None)
    return str(kinds[index]) if isinstance(kinds, list) and type(index) is int and index < len(kinds) else ""


def other_backends(model: Any) -> list[str]:
    """Those that it can be switched to."""
    if (config := config_of(model)) is None:
        return []
    found = []
    for name in (each for each in BACKENDS if each != config._attn_implementation):
        try:
            with backend_set(model, name):
                found += [name] if config._attn_implementation == name else []
        except ValueError:  # it says that it has no such back end
            continue
    return found


@contextmanager
def backend_set(model: Any, name: str) -> Iterator[None]:
    configs = [*configs_of(model), *filter(None, (config_of(each) for each in model.modules()))]
    before = [(each, each._attn_implementation) for each in configs]
    try:
        with quiet():
            model.set_attn_implementation(name)
        yield
    finally:
        for config, own in before:
            config._attn_implementation_internal = own


@contextmanager
def quiet() -> Iterator[None]:
    """transformers logs advice about our inputs, which is of no use to whoever reads the report."""
    if not (logging := sys.modules.get("transformers.utils.logging")):
        yield
        return
    before = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        logging.set_verbosity(before)


def example_inputs(model: Any) -> list[dict[str, Any]]:
    """Calls to try, the fullest first. A model of text and images may do without the images."""
    inputs = _inputs(model)
    text = {name: each for name, each in inputs.items() if name != "pixel_values"}
    return [inputs, text] if "input_ids" in text and "pixel_values" in inputs else [inputs]


def _inputs(model: Any) -> dict[str, Any]:
    """One row of what the model takes first. For an encoder and a decoder, of what each takes."""
    config, takes = model.config, inspect.signature(model.forward).parameters
    ids = torch.arange(5, 13)[None]
    vision = getattr(config, "vision_config", None) or getattr(config, "encoder", config)
    main = model.main_input_name if model.main_input_name in takes else "input_ids"
    inputs: dict[str, Any] = {}
    if main == "input_features":
        frames = 2 * getattr(config, "max_source_positions", 32)
        inputs[main] = torch.randn(1, getattr(config, "num_mel_bins", 80), frames)
    elif main == "input_values":
        inputs[main] = torch.randn(1, 4000)
    elif main != "pixel_values":
        inputs[main] = ids
        inputs |= {"attention_mask": torch.ones_like(ids)} if "attention_mask" in takes else {}
    if main == "pixel_values" or ("pixel_values" in takes and not model.can_generate()):
        size = getattr(vision, "image_size", 64)
        sides = size if isinstance(size, list | tuple) else (size, size)
        clip = [vision.num_frames] if hasattr(vision, "num_frames") else []
        inputs["pixel_values"] = torch.randn(1, *clip, getattr(vision, "num_channels", 3), *sides)
    if config.is_encoder_decoder and "decoder_input_ids" in takes:
        inputs["decoder_input_ids"] = ids[:, :6].clone()
    like = next(model.parameters())
    moved = {
        name: each.to(like if each.is_floating_point() else like.device) for name, each in inputs.items()
    }
    return moved | ({"use_cache": False} if "use_cache" in takes else {})
