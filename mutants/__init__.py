"""The catalogue of pitfalls: one TOML file each, and their loader."""
