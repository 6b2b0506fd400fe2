"""Causal attention with a KV cache."""
