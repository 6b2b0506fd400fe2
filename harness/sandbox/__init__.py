"""Runs untrusted code in limited, confined processes."""
