"""Grades a pytest suite by the mutants that it kills."""

WORKER_MODULE = "harness.suites.inside.main"  # preload it early: it imports pytest
