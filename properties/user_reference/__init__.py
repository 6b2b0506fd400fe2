"""Judges code against the user's own reference. docs/own-reference.md explains it."""
