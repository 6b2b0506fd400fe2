"""Finds the student's own lines that compute what is at fault. The source is read, and never run."""

from harness.grading.code.lines.finding import lines_at_fault

__all__ = ["lines_at_fault"]
