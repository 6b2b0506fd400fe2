"""The layers of a transformer."""

import math

import torch
from torch import nn


class PositionalEncoding(nn.Module):
    """Adds a table of sines and cosines to its input, and then applies dropout."""

    def __init__(self, width, dropout=0.1, max_len=5000):
        """At position p, channel 2i holds sin(p / 10000^(2i / width)), and channel 2i + 1 the cosine."""
        super().__init__()
        self.dropout = nn.Dropout(dropout)
        angles = torch.arange(max_len)[:, None] * 10000 ** (-torch.arange(0, width, 2) / width)
        table = torch.zeros(1, max_len, width)
        table[0, :, 0::2] = angles.sin()
        table[0, :, 1::2] = angles.cos()
        self.register_buffer("table", table)

    def forward(self, x):
        """x and the result are [batch, length, width]."""
        return self.dropout(x + self.table[:, : x.shape[1]])


class MultiHeadAttention(nn.Module):
    """Attention with several heads. Dropout acts on the weights, after the softmax."""

    def __init__(self, width, heads, dropout=0.1):
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.proj = nn.Linear(width, width)
        self.dropout = nn.Dropout(dropout)
        self.heads = heads

    def forward(self, query, key, value, attn_mask=None):
        """query and the result are [batch, T, width]; key and value are [batch, S, width].

        attn_mask is [T, S], and True where a query may read a key.
        """
        batch, length, width = query.shape
        size = width // self.heads
        q = self.query(query).view(batch, -1, self.heads, size).transpose(1, 2)
        k = self.key(key).view(batch, -1, self.heads, size).transpose(1, 2)
        v = self.value(value).view(batch, -1, self.heads, size).transpose(1, 2)
        scores = q @ k.transpose(2, 3) / math.sqrt(size)
        if attn_mask is not None:
            scores = scores.masked_fill(~attn_mask, -math.inf)
        weights = self.dropout(scores.softmax(-1))
        return self.proj((weights @ v).transpose(1, 2).reshape(batch, length, width))


class DecoderLayer(nn.Module):
    """Self-attention and then a feed-forward network, each with a residual connection. Not graded."""

    def __init__(self, width, heads, dropout=0.1):
        super().__init__()
        self.attention = MultiHeadAttention(width, heads, dropout)
        self.network = nn.Sequential(nn.Linear(width, 4 * width), nn.ReLU(), nn.Linear(4 * width, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(2))

    def forward(self, x, attn_mask=None):
        x = self.norms[0](x + self.attention(x, x, x, attn_mask))
        return self.norms[1](x + self.network(x))
