"""Plumbing that every layer uses: errors, text and TOML files, saving, expressions."""
