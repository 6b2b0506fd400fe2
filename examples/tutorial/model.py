"""The tutorial's module. It has one bug."""

import torch
from torch import nn


class Attention(nn.Module):
    """`memory` is time-major, [S, B, enc_dim]. `padding` is True where a position must not be read."""

    def __init__(self, dec_dim, enc_dim, hidden):
        super().__init__()
        self.dec = nn.Linear(dec_dim, hidden, bias=False)
        self.enc = nn.Linear(enc_dim, hidden)
        self.out = nn.Linear(hidden, 1, bias=False)

    def forward(self, state, memory, padding):
        scores = self.out(torch.tanh(self.dec(state) + self.enc(memory))).squeeze(2)
        weights = scores.masked_fill(padding, -torch.inf).softmax(1)
        return (weights.unsqueeze(2) * memory).sum(0), weights
