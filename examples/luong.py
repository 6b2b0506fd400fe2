"""One step of a time-major decoder with Luong attention."""

import torch
from torch import nn


class GlobalAttention(nn.Module):
    def __init__(self, method, size):
        super().__init__()
        self.method = method
        if method == "general":
            self.bilinear = nn.Linear(size, size)
        elif method == "concat":
            self.layer = nn.Linear(2 * size, size)
            self.v = nn.Parameter(torch.randn(size))
        self.combine = nn.Linear(2 * size, size, bias=False)

    def score(self, hidden, memory):
        if self.method == "dot":
            return (hidden * memory).sum(2)
        if self.method == "general":
            return (hidden * self.bilinear(memory)).sum(2)
        pairs = torch.cat([hidden.expand_as(memory), memory], 2)
        return torch.tanh(self.layer(pairs)) @ self.v

    def forward(self, hidden, memory, padding):
        weights = self.score(hidden, memory).masked_fill(padding, -torch.inf).softmax(0)
        context = (weights[..., None] * memory).sum(0)
        return torch.tanh(self.combine(torch.cat([context, hidden], 1))), weights
