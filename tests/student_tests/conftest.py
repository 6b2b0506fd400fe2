from dataclasses import replace
from itertools import count
from pathlib import Path
from textwrap import dedent

import pytest

from harness.grading.assignment import Assignment
from harness.grading.intake.submission import open_submission
from harness.grading.student_tests.graded_code import of_references
from harness.grading.student_tests.grading import grade_suite
from harness.mutants.catalogue import load_catalogue
from harness.properties.families import load_family
from harness.sandbox.server import Server

CHAPTER = (Path(__file__).parents[1] / "fixtures/suites/tinyllm/test_chapter.py").read_text()
PRELUDE = """
import numpy as np, os, pytest, random, sys, time
from tinyllm.autograd.tensor import Tensor
from tinyllm.seq2seq import additive
from tinyllm.seq2seq.additive import AdditiveAttention, length_mask

def mask_is_right():
    return length_mask([1, 2], 3).tolist() == [[True, False, False], [True, True, False]]
"""


@pytest.fixture(scope="session")
def suite_server():
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def catalogue():
    return load_catalogue(load_family("additive"))


@pytest.fixture
def chapter():
    return CHAPTER


@pytest.fixture
def grade(suite_server, catalogue, tmp_path):
    """Grades a test file's body, or files by name, against the mutants `only` (by default, all)."""
    numbers = count()

    def grade(body=None, files=None, only=None, server=suite_server, flavour="tinyllm", **settings):
        folder = tmp_path / f"student-{next(numbers)}"
        files = (files or {}) | ({"tests/test_mine.py": PRELUDE + dedent(body)} if body else {})
        for name, text in {"additive.py": "class AdditiveAttention: pass", **files}.items():
            if text is not None:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_text(dedent(text), encoding="utf-8")
        chosen = replace(catalogue, mutants=tuple(map(catalogue.__getitem__, only))) if only else catalogue
        with open_submission(folder, Assignment().folder.parts[0].layout, flavour) as submission:
            assignment = Assignment(**settings)
            return grade_suite(submission, assignment, of_references(assignment, chosen, flavour), server)

    return grade
