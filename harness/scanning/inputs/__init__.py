"""What a model takes, and inputs of our own making for it."""
