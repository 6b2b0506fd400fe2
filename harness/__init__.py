"""Says whether an attention implementation is right and, if not, why."""
