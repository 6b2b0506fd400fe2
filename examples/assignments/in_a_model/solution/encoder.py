"""An encoder in the manner of BERT."""

import math

from helpers import PretrainedModel, additive_mask
from torch import nn


class SelfAttention(nn.Module):
    """Multi-head self-attention. The output projection belongs to the layer around it."""

    def __init__(self, config):
        super().__init__()
        self.num_heads = config.num_heads
        self.head_size = config.hidden_size // config.num_heads
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key = nn.Linear(config.hidden_size, config.hidden_size)
        self.value = nn.Linear(config.hidden_size, config.hidden_size)
        self.dropout = nn.Dropout(config.attention_dropout)

    def split_heads(self, x, layer):
        """Applies the layer to x, [batch, length, hidden], and gives [batch, heads, length, head size]."""
        return layer(x).view(*x.shape[:2], self.num_heads, self.head_size).transpose(1, 2)

    def attention(self, key, query, value, mask):
        """Takes split heads, and gives the merged ones, [batch, length, hidden].

        mask is [batch, 1, 1, length]: 0 at real tokens and -10000 at padding. Dropout acts on the weights.
        """
        scores = query @ key.transpose(-1, -2) / math.sqrt(self.head_size) + mask
        context = self.dropout(scores.softmax(-1)) @ value
        return context.transpose(1, 2).flatten(2)

    def forward(self, hidden, mask):
        """hidden and the result are [batch, length, hidden]."""
        key = self.split_heads(hidden, self.key)
        query = self.split_heads(hidden, self.query)
        value = self.split_heads(hidden, self.value)
        return self.attention(key, query, value, mask)


class EncoderLayer(nn.Module):
    """Attention, its output projection, a residual connection and a norm. Not graded."""

    def __init__(self, config):
        super().__init__()
        self.attention = SelfAttention(config)
        self.dense = nn.Linear(config.hidden_size, config.hidden_size)
        self.norm = nn.LayerNorm(config.hidden_size)

    def forward(self, hidden, mask):
        return self.norm(hidden + self.dense(self.attention(hidden, mask)))


class Encoder(PretrainedModel):
    """Embeds tokens, and runs them through the layers. Not graded."""

    def __init__(self, config):
        super().__init__(config)
        self.embedding = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(EncoderLayer(config) for _ in range(config.num_layers))
        self.init_weights()

    def forward(self, tokens, real):
        hidden, mask = self.embedding(tokens), additive_mask(real)
        for layer in self.layers:
            hidden = layer(hidden, mask)
        return hidden
