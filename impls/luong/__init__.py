"""Luong attention."""
