"""Says whether an attention implementation is right and, if not, why."""

__version__ = "0.1.0"
