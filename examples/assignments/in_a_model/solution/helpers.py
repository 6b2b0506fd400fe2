"""Supplied by the course."""

from torch import nn


def additive_mask(real):
    """From [batch, length], 1 at real tokens, to [batch, 1, 1, length], 0 there and -10000 at padding."""
    return (1.0 - real[:, None, None, :].float()) * -10000.0


class PretrainedModel(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.config = config

    def init_weights(self):
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
