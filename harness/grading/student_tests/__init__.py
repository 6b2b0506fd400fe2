"""Grades a pytest suite by the mutants that it kills."""

WORKER_MODULE = "harness.grading.student_tests.worker.main"  # preload it early: it imports pytest
