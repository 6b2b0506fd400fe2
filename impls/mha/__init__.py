"""Implementations of multi-head attention."""
