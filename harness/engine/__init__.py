"""Runs properties on code in a worker, and says what is wrong with it. It knows no family by name."""
