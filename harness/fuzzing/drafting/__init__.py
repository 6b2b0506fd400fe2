"""Guesses a binding by running the code, for `harness bind` and `harness assignment new`."""
