"""The references of sdpa, mha and decode: one for each framework."""
