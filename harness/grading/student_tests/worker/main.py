"""The entry function of a suite's worker. The server imports it, so workers start with pytest loaded."""

import os
import sys
import unittest
from functools import partial
from pathlib import Path

import msgspec
import numpy.testing  # noqa: F401  (nearly every suite wants it)
import pytest

from harness.grading.student_tests.messages import Collection, PytestOutcome, SuiteSetup
from harness.grading.student_tests.worker import imports, internals
from harness.grading.student_tests.worker.concealment import conceal, conceal_graphs
from harness.grading.student_tests.worker.facade import Facade
from harness.grading.student_tests.worker.plugin import PytestDriver
from harness.grading.student_tests.worker.seeding import seed_everything
from harness.grading.student_tests.worker.statements import StatementRunner
from harness.sandbox.channel import Channel

UNUSED_PLUGINS = (
    *("faulthandler", "pastebin", "setuponly", "setupplan", "stepwise"),
    *("terminalprogress", "threadexception", "unraisableexception"),
)  # none of these has a fixture
internals.import_pytest_plugins(but=UNUSED_PLUGINS)


def serve(channel: Channel) -> None:
    """Answers when the module is loaded, before any of the suite runs, and again after collection."""
    request, arrays = channel.receive()
    setup = msgspec.convert(request, SuiteSetup)
    seed_everything(setup.seed)
    if setup.engine_folder:
        sys.path.insert(0, setup.engine_folder)
    facade = Facade(setup)
    try:
        facade.load(arrays.pop("bytecode").tobytes())
    except Exception as error:
        channel.send({"error": type(error).__name__})  # its message may quote private code
        return
    runner = StatementRunner()
    imports.provide(facade, setup, runner)
    folder = Path(setup.folder)
    settings = folder.with_name("pytest.ini")  # ours, so that the student's is not read
    settings.write_text(f"[pytest]\ncache_dir = {folder.with_name('cache')}\n")
    channel.send({})

    os.environ.update(setup.environment, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    os.chdir(folder / setup.start_in)
    sys.path += filter(None, [*setup.environment.get("PYTHONPATH", "").split(os.pathsep), setup.given])
    imports.enforce_rule(setup)
    conceal(str(folder.parent))
    if setup.hides_graphs:
        conceal_graphs(str(folder.parent))
    run_pytest = pytest.main
    # A file may end by running its own tests, as a script.
    vars(pytest)["main"] = vars(unittest)["main"] = lambda *_, **__: 0
    options = [f"-pno:{name}" for name in UNUSED_PLUGINS]
    options += ["-qq", "--capture=no", "--assert=plain", "--tb=no", "--disable-warnings", f"-c{settings}"]
    options += [f"--rootdir={folder}", f"--confcutdir={folder}", f"--basetemp={folder.with_name('tmp')}"]
    driver = PytestDriver(facade, setup, runner, partial(_serve, channel, facade))
    try:
        run_pytest([*options, *(str(folder / file) for file in setup.files)], plugins=[driver])
    except BaseException as error:
        driver.failure = driver.error_at(error)
    channel.send(msgspec.to_builtins(Collection(failure=driver.failure)))


def _serve(channel: Channel, facade: Facade, driver: PytestDriver, collection: Collection) -> None:
    channel.send(msgspec.to_builtins(collection))
    try:
        while True:
            request, arrays = channel.receive()
            if arrays:
                facade.load(arrays.pop("bytecode").tobytes())
            for outcome in driver.run(request["tests"], request["until_failure"]):
                channel.send(msgspec.to_builtins(outcome))
    except BaseException as error:  # pytest.exit, an interrupt, or a hook of the suite's own
        channel.send(msgspec.to_builtins(PytestOutcome("crashed", driver.error_at(error))))
        raise
