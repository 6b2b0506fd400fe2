"""Runs checks on a subject, and says what is wrong with it. It knows no family or framework by name."""
