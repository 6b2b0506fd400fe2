"""Layers with backward passes that are written by hand."""
