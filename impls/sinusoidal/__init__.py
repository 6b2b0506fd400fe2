"""The reference of sinusoidal positions."""
