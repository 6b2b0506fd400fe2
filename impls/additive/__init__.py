"""Additive attention in the three flavours of its contract. Mutants are edits of these files."""
