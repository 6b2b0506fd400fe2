"""Additive attention in the three flavours of the course contract. Mutants are edits of these files."""
