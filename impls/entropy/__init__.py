"""The reference of attention entropy."""
