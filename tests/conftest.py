import gc

import pytest

from harness.base.installation import CACHE_VARIABLE
from harness.calling import SUBJECT_WORKER
from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.sandbox.server import Server


def pytest_collection_finish():
    """As the command does. Each full collection would otherwise walk all of torch."""
    gc.freeze()
    gc.set_threshold(100_000)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(CACHE_VARIABLE, str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def warm():
    """A server that has imported torch, which would otherwise cost each run seconds."""
    with Server([SUBJECT_WORKER, FRAMEWORKS["torch"].backend]) as server:
        yield server


@pytest.fixture(scope="session")
def grader(warm):
    with Grader(GradingSettings(Assignment(), "code"), warm) as grader:
        yield grader
