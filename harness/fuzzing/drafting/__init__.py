"""Guesses a binding from the code, for `harness bind`."""
