"""The reference of the softmax by itself."""
