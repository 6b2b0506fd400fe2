import numpy as np


class Softmax:
    """The softmax along one axis. It must not overflow on large inputs."""

    def __init__(self, dim=-1):
        self.dim = dim

    def forward(self, x):
        """x has any number of axes."""
        powers = np.exp(x - x.max(axis=self.dim, keepdims=True))
        self.y = powers / powers.sum(axis=self.dim, keepdims=True)
        return self.y

    def backward(self, grad):
        """Returns the gradient of x."""
        return self.y * (grad - (grad * self.y).sum(axis=self.dim, keepdims=True))
