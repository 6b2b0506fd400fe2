"""The pitfalls, a TOML file each, and their loader. Those in blocks/ serve each family with that block."""
