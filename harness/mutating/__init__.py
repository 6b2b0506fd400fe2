"""Tools for writing an assignment: its mutants and its starter files."""
