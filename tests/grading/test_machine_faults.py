"""What the machine does to a worker never reaches a grade. What the code does to it always does."""

import itertools
import os
import pkgutil
import random
import shutil
import signal
import subprocess
import sys

import msgspec
import pytest
from generated_class import right_submission, untimed
from handins import tarred, write
from support import edited, own_causes, reference, with_pitfalls

from harness.base.errors import HarnessError
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.reports import FORMATS
from harness.sandbox.limits import Limits
from harness.sandbox.protections import probe
from harness.sandbox.retrying import undisturbed
from harness.sandbox.worker import Worker

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and namespaces")
EXECUTE = "sandbox.entries:execute"
SHORT_SUITE = """
from additive import length_mask

def test_first_is_real():
    assert length_mask([1], 2).tolist() == [[True, False]]
"""
GRADE_EACH = """
import pathlib, sys
from harness import HarnessError
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader, GradingSettings
with Grader(GradingSettings(Assignment())) as grader:
    for name in sys.argv[1:]:
        try:
            report = grader.grade(pathlib.Path(name))
            print(report.code.passed, report.mutation.dropped)
        except HarnessError:
            print("no score")
"""


@pytest.fixture
def strike(monkeypatch):
    """Has `act(worker)` happen just before each request for which `when(header)` holds."""
    send = Worker.send

    def strike(when, act):
        struck = []

        def sending(worker, header, *arrays):
            if when(header):
                struck.append(act(worker))
            send(worker, header, *arrays)

        monkeypatch.setattr(Worker, "send", sending)
        return struck

    return strike


def nth(number, word):
    """Holds for that one of the requests that have the word in them."""
    count = itertools.count(1)
    return lambda header: word in str(header) and next(count) == number


def signalling(number):
    return lambda worker: os.kill(worker.pid, number)


def kill_server(worker):
    with open(f"/proc/{worker.pid}/stat") as stat:  # noqa: PTH123
        os.kill(int(stat.read().rpartition(")")[2].split()[1]), signal.SIGKILL)


def data(report):
    return untimed(msgspec.to_builtins(report))


@pytest.fixture(scope="module")
def both_parts():
    with Grader(GradingSettings(Assignment(limits=Limits(seconds=1)))) as grader:
        yield grader


@pytest.fixture(scope="module")
def flawed(both_parts, tmp_path_factory):
    files = {"additive.py": with_pitfalls("tinyllm", "s02"), "test_additive.py": SHORT_SUITE}
    folder = write(tmp_path_factory.mktemp("flawed"), files)
    return folder, data(both_parts.grade(folder))


@pytest.mark.parametrize(
    ("request_number", "word", "act"),
    [
        (1, "'Load'", signalling(signal.SIGKILL)),
        (2, "'Load'", signalling(signal.SIGTERM)),  # a reference, for the diagnosis
        (40, "'Run'", signalling(signal.SIGSEGV)),
        (1, "until_failure", signalling(signal.SIGINT)),
        (2, "until_failure", kill_server),
    ],
)
@pytest.mark.sweep(keep=3)
def test_a_worker_that_is_struck_once_changes_nothing(both_parts, flawed, strike, request_number, word, act):
    folder, calm = flawed
    struck = strike(nth(request_number, word), act)
    assert data(both_parts.grade(folder)) == calm
    assert len(struck) == 1


def test_a_worker_that_is_killed_every_time_gets_no_score(both_parts, flawed, strike):
    strike(lambda header: "'Load'" in str(header), signalling(signal.SIGKILL))
    with pytest.raises(HarnessError, match=r"SIGKILL.*from outside"):
        both_parts.grade(flawed[0])


def asking(server, source):
    def work():
        with server.start(EXECUTE, Limits(seconds=0.3)) as worker:
            try:
                return worker.ask({"source": source})[0]["result"]
            except HarnessError:
                raise
            except Exception as ended:
                return str(ended)

    return undisturbed(work, server, Limits())


def test_a_worker_that_is_stopped_is_not_slow(warm, strike):
    strike(nth(1, "source"), signalling(signal.SIGSTOP))
    assert asking(warm, "result = 7") == 7


def test_a_crash_that_the_control_shares_is_the_machines(warm, strike):
    strike(lambda header: True, signalling(signal.SIGBUS))
    with pytest.raises(HarnessError, match="own code fails too"):
        asking(warm, "result = 7")


def test_code_that_dies_differently_each_time_is_still_to_blame(warm):
    source = "import ctypes, os\nctypes.CDLL(None)._exit(os.getpid() % 200 + 1)"
    assert "exit code" in asking(warm, source)


def test_a_kill_through_c_is_the_codes_own(warm):
    if not probe(warm)["processes"]:
        pytest.skip("only seccomp can tell")
    assert "forbidden" in asking(warm, "import ctypes, os\nctypes.CDLL(None).kill(os.getpid(), 9)")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("import os; os.kill(os.getpid(), 9)", "SIGKILL"),
        ("raise OSError(28, 'No space left on device')", "No space left"),
        (r"raise RuntimeError('bad \ud800 \x00')", r"bad \ud800"),
        (r"raise type('Odd', (Exception,), {'__str__': lambda _: 1 / 0})", "Odd"),
        (r"raise SyntaxError('bad', (7, 'one', 0, ''))", "bad"),
        (r"exec(compile('import os; os._exit(2)', '\udc80', 'exec'))", "os._exit(2)"),
        (r"import sys; sys.exit('\udfff')", "sys.exit"),
    ],
)
def test_the_codes_own_ending_is_scored_and_can_be_saved(grader, tmp_path, line, cause):
    source = edited(reference("tinyllm"), ("import numpy as np\n", f"import numpy as np\n{line}\n"))
    report = grader.grade(write(tmp_path, {"additive.py": source}))
    assert (report.score, report.review) == (0, "")
    assert cause in own_causes(report)[0].message
    assert msgspec.json.encode(report)
    for name, _ in FORMATS.values():
        assert pkgutil.resolve_name(f"harness.reports.{name}")(report).encode()


def test_a_small_disk_gives_the_due_score_or_none(tmp_path):
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("this system gives no mount namespace")
    code = right_submission(0)["additive.py"]
    saving = (
        "\ndef test_saving(tmp_path):\n    import numpy\n    numpy.save(tmp_path / 'a', numpy.ones(10**5))\n"
    )
    padding = {"notes.txt": random.Random(0).randbytes(200_000).hex()}
    work = {
        "frugal/additive.py": code,
        "frugal/test_additive.py": SHORT_SUITE,
        "logging/additive.py": f"{code}\nopen('log', 'w').write('x' * 10**6)\n",
        "packed.tgz": tarred({"additive.py": code, **padding}),
        "saving/additive.py": code,
        "saving/test_additive.py": SHORT_SUITE + saving,
    }
    write(tmp_path / "class", work)
    (tmp_path / "small").mkdir()
    script = 'mount -t tmpfs -o size=200k none small && TMPDIR=$PWD/small "$0" -c "$1" class/*'
    command = ["unshare", "-rm", "sh", "-c", script, sys.executable, GRADE_EACH]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.splitlines() == ["True []", *["no score"] * 3], done.stderr
