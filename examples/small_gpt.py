"""A GPT to try `harness scan` on. One block has a bug on purpose."""

import torch
from torch import nn
from torch.nn import functional

WORDS, POSITIONS, WIDTH, HEADS = 100, 64, 32, 4


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("seen", torch.ones(POSITIONS, POSITIONS, dtype=torch.bool).tril())

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        read = functional.scaled_dot_product_attention(q, k, v, self.seen[: x.shape[1], : x.shape[1]])
        return self.out(read.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.attn = nn.LayerNorm(WIDTH), Attention()

    def forward(self, x):
        return x + self.attn(self.norm(x))


class GPT(nn.Module):
    def __init__(self, depth):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(POSITIONS, WIDTH)
        self.blocks = nn.Sequential(*(Block() for _ in range(depth)))
        self.head = nn.Linear(WIDTH, WORDS)

    def forward(self, ids):
        return self.head(self.blocks(self.words(ids) + self.positions.weight[: ids.shape[1]]))


def make():
    model = GPT(depth=4)
    model.blocks[2].attn.seen.fill_(True).tril_(1)
    return model
