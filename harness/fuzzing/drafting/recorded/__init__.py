"""`harness bind` for a torch layer that can be run: its binding is read off a recording of one call."""
