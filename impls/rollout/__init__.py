"""The reference of attention rollout."""
