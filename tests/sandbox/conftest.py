import pytest

from harness.sandbox.limits import Limits
from harness.sandbox.server import Server


@pytest.fixture(scope="session")
def forking_server():
    with Server() as server:
        yield server


@pytest.fixture
def run(forking_server):
    """Runs source in a new worker, and gives its `result`."""

    def run(source, readable=(), confined=True, **limits):
        with forking_server.start("sandbox.entries:execute", Limits(**limits), readable, confined) as worker:
            return worker.ask({"source": source})[0]["result"]

    return run
