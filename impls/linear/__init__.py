"""The reference of the linear layer."""
