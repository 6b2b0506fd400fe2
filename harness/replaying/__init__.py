"""Saved counterexamples, and running them again."""
