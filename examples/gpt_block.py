"""A GPT-style attention block: it is built from a config, takes only x, and is always causal."""

from dataclasses import dataclass

from torch import nn
from torch.nn import functional


@dataclass
class Config:
    width: int = 768
    heads: int = 12
    dropout: float = 0.1


class CausalBlock(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.out = nn.Linear(config.width, config.width)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
        rate = self.config.dropout if self.training else 0.0
        read = functional.scaled_dot_product_attention(q, k, v, dropout_p=rate, is_causal=True)
        return self.out(read.transpose(1, 2).flatten(2))
