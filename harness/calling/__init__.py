"""Calls code under test. An adapter translates layouts, dtypes and masks; it never repairs or judges."""
