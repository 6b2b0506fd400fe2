import numpy as np


class Linear:
    """x W^T + b, on the last axis of x."""

    def __init__(self, in_features, out_features):
        self.W = np.zeros((out_features, in_features))
        self.b = np.zeros(out_features)

    def set_weights(self, W, b):
        """W is [out_features, in_features], and b is [out_features]."""
        self.W, self.b = W, b

    def forward(self, x):
        """x is [..., in_features], with one leading axis or more."""
        self.x = x
        return x @ self.W.T + self.b

    def backward(self, grad):
        """Returns the gradient of x, and leaves those of W and b in self.dW and self.db."""
        rows = grad.reshape(-1, grad.shape[-1])
        self.dW = rows.T @ self.x.reshape(-1, self.x.shape[-1])
        self.db = rows.sum(axis=0)
        return grad @ self.W
