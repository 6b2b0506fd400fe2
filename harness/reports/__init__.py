"""A report as data, and its renderings."""
