"""Hugging Face transformers' Llama layers, wired as its LlamaModel wires them. Needs `transformers`."""

from torch import nn
from transformers import DynamicCache, LlamaConfig
from transformers.masking_utils import create_causal_mask
from transformers.models.llama.modeling_llama import (
    LlamaAttention,
    LlamaRotaryEmbedding,
    apply_rotary_pos_emb,
)


def tiny_config(base, **settings):
    rope = {"rope_type": "default", "rope_theta": base}
    return LlamaConfig(num_hidden_layers=1, rope_parameters=rope, **settings)


class Rotary(nn.Module):
    def __init__(self, head_dim, base):
        super().__init__()
        self.tables = LlamaRotaryEmbedding(tiny_config(base, head_dim=head_dim))

    def forward(self, query, keys, position_ids):
        return apply_rotary_pos_emb(query, keys, *self.tables(query, position_ids))


class CachedAttention(nn.Module):
    def __init__(self, base, **settings):
        super().__init__()
        self.config = tiny_config(base, **settings)
        self.tables = LlamaRotaryEmbedding(self.config)
        self.attention = LlamaAttention(self.config, layer_idx=0)

    def forward(self, x, position_ids, cache):
        cache = DynamicCache(config=self.config) if cache is None else cache
        mask = create_causal_mask(self.config, x, None, cache, position_ids=position_ids)
        output, _ = self.attention(x, self.tables(x, position_ids), mask, cache)
        return output, cache
