import contextlib
import subprocess
import sys

import pytest
from handins import write

from harness.grading.assignment import Assignment
from harness.grading.intake.submission import open_submission

LAYOUT = Assignment().folder.parts[0].layout


@pytest.fixture
def stage(tmp_path_factory):
    """Writes the files into a new folder and opens that folder, or the named path in it."""
    with contextlib.ExitStack() as stack:

        def opened(files, path="", flavour=None):
            folder = write(tmp_path_factory.mktemp("handed") / "in", files)
            return stack.enter_context(open_submission(folder / path, LAYOUT, flavour))

        yield opened


@pytest.fixture
def evaluate():
    """Imports a staged module as a worker would, as `m`, and prints an expression."""

    def printed(submission, expression):
        script = (
            f"import importlib, sys; sys.path[:0] = {[str(root) for root in submission.import_roots]}\n"
            f"m = importlib.import_module({submission.module_name!r}); print({expression})"
        )
        done = subprocess.run(
            [sys.executable, "-ISB", "-c", script], capture_output=True, text=True, timeout=60
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    return printed
