"""Turns what a student handed in into a staged `Submission`, without ever importing it."""
