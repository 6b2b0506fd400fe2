"""The attention layers of BLOOM and T5, which give positions by a bias on the scores."""

import torch
from layers import class_of, tiny_config
from torch import nn
from transformers import DynamicCache
from transformers.masking_utils import create_bidirectional_mask, create_causal_mask
from transformers.models.bloom.modeling_bloom import build_alibi_tensor


class BloomLayer(nn.Module):
    def __init__(self, model, **settings):
        super().__init__()
        self.config = tiny_config(model, **settings)
        self.attention = class_of(self.config, "Attention")(self.config, layer_idx=0)

    def forward(self, x, cache):
        cache = DynamicCache(config=self.config) if cache is None else cache
        real = torch.ones(len(x), cache.get_seq_length() + x.shape[1], dtype=torch.long, device=x.device)
        alibi = build_alibi_tensor(real, self.config.n_head, x.dtype)
        mask = create_causal_mask(self.config, x, real, cache)
        residual = torch.zeros_like(x)
        return self.attention(x, residual, alibi, mask, cache)[0], cache


class T5EncoderLayer(nn.Module):
    is_decoder = False

    def __init__(self, model, **settings):
        super().__init__()
        self.config = tiny_config(model, is_decoder=self.is_decoder, **settings)
        layer = class_of(self.config, "Attention")
        self.attention = layer(self.config, has_relative_attention_bias=True, layer_idx=0)

    def forward(self, x, keep):
        return self.attention(x, create_bidirectional_mask(self.config, x, keep))[0]


class T5DecoderLayer(T5EncoderLayer):
    is_decoder = True

    def forward(self, x, cache):
        cache = DynamicCache() if cache is None else cache
        return self.attention(x, create_causal_mask(self.config, x, None, cache), cache=cache)[0], cache
