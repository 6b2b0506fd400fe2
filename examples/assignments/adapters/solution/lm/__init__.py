"""A language model."""
