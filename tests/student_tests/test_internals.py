"""Other libraries' internals, as worker/internals.py uses them. A failure here means that one has moved."""

import subprocess
import sys

import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.grading.student_tests.worker import internals
from harness.grading.student_tests.worker.seeding import derandomize_hypothesis

UNSEEDED = """
import os, random, secrets, numpy
from harness.grading.student_tests.worker.seeding import seed_everything
seed_everything(3)
random.seed()
print(os.urandom(8), secrets.randbits(64), random.random(), numpy.random.default_rng().random())
"""
FIXTURE_LOG = """
import pytest
from harness.grading.student_tests.worker import internals

@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session):
    first, second = session.items
    print([report.when for report in internals.run_test(first, second)], "still up")
    internals.tear_down_fixtures(session)
    print("done")
    return True

@pytest.fixture(scope="session", autouse=True)
def shared():
    yield
    print("torn down")
"""


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options).stdout


def test_hypothesis_obeys_the_settings_that_are_put_on_a_test():
    runs = []

    @settings(derandomize=False, database=None, max_examples=5)
    @given(st.integers())
    def draws(number):
        runs[-1].append(number)

    derandomize_hypothesis(draws)
    assert getattr(draws, internals.HYPOTHESIS_SETTINGS).derandomize
    for _ in range(2):
        runs.append([])
        draws()
    assert runs[0] == runs[1]


def test_every_source_of_entropy_is_replaced():
    assert python("-c", UNSEEDED) == python("-c", UNSEEDED) != ""


def test_torch_counts_the_writes_to_a_tensor():
    tensor = torch.zeros(2)
    before = internals.writes_to(tensor)
    tensor[0] = 1
    assert internals.writes_to(tensor) == before + 1
    assert internals.writes_to("text") is None


def test_pytest_runs_one_test_and_tears_its_fixtures_down_when_told(tmp_path):
    (tmp_path / "conftest.py").write_text(FIXTURE_LOG)
    (tmp_path / "test_two.py").write_text("def test_a(): pass\ndef test_b(): pass")
    printed = python("-m", "pytest", "-qs", cwd=tmp_path)
    assert "['setup', 'call', 'teardown'] still up\ntorn down\ndone" in printed
