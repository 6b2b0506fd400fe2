"""The references of sdpa, mha, decode and rope: one for each framework."""
