"""The built-in assignments: a folder of data each, read by `harness.grading.assignment_folder`."""

from pathlib import Path

BUILT_IN = Path(__file__).resolve().parent
