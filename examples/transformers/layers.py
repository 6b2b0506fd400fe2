"""One attention layer of a Hugging Face transformers model, wired as that model wires it."""

from importlib import import_module

from torch import nn
from transformers import AutoConfig, DynamicCache
from transformers.masking_utils import create_causal_mask, create_sliding_window_causal_mask


def tiny_config(model, base=None, rope_scaling=None, **settings):
    """`model` is a `model_type`, such as "llama". The settings are its config's own."""
    if base:
        table = settings["rope_parameters"] = {"rope_theta": base, **(rope_scaling or {})}
        if "max_position_embeddings" in table:  # the config holds it, and not its table
            settings["max_position_embeddings"] = table.pop("max_position_embeddings")
    return AutoConfig.for_model(model, num_hidden_layers=1, attn_implementation="eager", **settings)


def code_of(config):
    return import_module(type(config).__module__.replace("configuration_", "modeling_"))


def class_of(config, suffix):
    """The model's own class, such as LlamaAttention for the suffix "Attention"."""
    code, name = code_of(config), type(config).__name__.removesuffix("Config")
    return getattr(code, name + suffix, None) or getattr(code, name.removesuffix("Text") + suffix)


class Rotary(nn.Module):
    """A model's rotary tables, applied to queries and keys."""

    def __init__(self, model, **settings):
        super().__init__()
        config = tiny_config(model, **settings)
        self.tables = class_of(config, "RotaryEmbedding")(config)
        self.turn = code_of(config).apply_rotary_pos_emb

    def forward(self, query, keys, position_ids):
        return self.turn(query, keys, *self.tables(query, position_ids))


class CachedAttention(nn.Module):
    """The layer of a decoder with RoPE, with its rotary tables, its mask and its cache."""

    def __init__(self, model, **settings):
        super().__init__()
        self.config = tiny_config(model, **settings)
        self.tables = class_of(self.config, "RotaryEmbedding")(self.config)
        self.attention = class_of(self.config, "Attention")(self.config, layer_idx=0)

    def forward(self, x, position_ids, cache):
        cache = DynamicCache(config=self.config) if cache is None else cache
        make_mask = create_sliding_window_causal_mask if cache.is_sliding[0] else create_causal_mask
        mask = make_mask(self.config, x, None, cache, position_ids=position_ids)
        output, _ = self.attention(x, self.tables(x, position_ids), mask, cache)
        return output, cache
