import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness.base.errors import HarnessError, UsageError
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server

TESTS = Path(__file__).parents[1]
EXECUTE = "sandbox.entries:execute"
JUDGE = """
import sys, time
from harness.sandbox.server import Server
sys.path.append(sys.argv[1])
server = Server(fork=sys.argv[2] == "True")
assert "numpy" not in sys.modules
from harness.sandbox.limits import Limits
worker = server.start("sandbox.entries:execute", Limits())
parent = worker.ask({"source": "import os; result = os.getppid()"})[0]["result"]
worker.send({"source": "while True: pass"})
print(worker.pid, parent, worker.scratch, flush=True)
time.sleep(600)
"""


def evaluate(worker, expression):
    return worker.ask({"source": f"import os, sys, tempfile\nresult = {expression}"})[0]["result"]


def has_ended(pid):
    for _ in range(600):
        try:
            os.kill(int(pid), 0)
            if sys.platform == "linux" and ") Z " in Path(f"/proc/{pid}/stat").read_text():
                return True
        except (ProcessLookupError, FileNotFoundError):
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("fork", [True, False])
def test_only_an_unconfined_worker_has_the_callers_environment(fork, monkeypatch, tmp_path):
    monkeypatch.setenv("COURSE_SECRET", "42")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    with Server(fork=fork) as server:
        with server.start(EXECUTE, Limits()) as worker:
            environment = evaluate(worker, "dict(os.environ)")
            assert "COURSE_SECRET" not in environment
            assert (environment["OMP_NUM_THREADS"], environment["PYTHONHASHSEED"]) == ("1", "0")
            folders = evaluate(worker, "[os.getcwd(), os.path.expanduser('~'), tempfile.gettempdir()]")
            assert folders == [str(worker.scratch)] * 3
            assert {"", str(tmp_path)}.isdisjoint(evaluate(worker, "sys.path"))
        assert not worker.scratch.exists()
        with server.start(EXECUTE, Limits(memory_mb=32), confined=False) as worker:
            assert evaluate(worker, "[os.environ['COURSE_SECRET'], os.getcwd()]") == ["42", str(tmp_path)]
            assert evaluate(worker, "open('note', 'w').write('x') + len(bytes(10**8))") == 10**8 + 1
    assert not worker.scratch.parent.exists()


def test_no_bytecode_is_left_beside_a_submission(run, tmp_path):
    (tmp_path / "mine.py").write_text("answer = 7")
    source = f"import sys\nsys.path.append({str(tmp_path)!r})\nfrom mine import answer as result"
    assert run(source, confined=False) == 7
    assert [path.name for path in tmp_path.iterdir()] == ["mine.py"]


@pytest.mark.parametrize("fork", [True, False])
def test_preloads_arrive_and_a_failed_one_is_raised_once(fork, monkeypatch, tmp_path):
    (tmp_path / "needs_torch.py").write_text("raise ModuleNotFoundError('no torch', name='torch')")
    monkeypatch.syspath_prepend(tmp_path)
    with Server(["colorsys"], fork=fork) as server:
        server.preload(["needs_torch", "fractions"])
        with pytest.raises(UsageError, match=r'pip install "\.\[torch\]"'):
            server.start(EXECUTE, Limits())
        with server.start(EXECUTE, Limits()) as worker:
            assert evaluate(worker, "{'colorsys', 'fractions'} <= set(sys.modules)")
        server.preload(["no_such_module"])
        with pytest.raises(HarnessError, match="no_such_module"):
            server.start(EXECUTE, Limits())


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_dead_server_is_our_fault_and_is_replaced(number):
    with Server(["colorsys"]) as server:
        with server.start(EXECUTE, Limits()) as worker:
            os.kill(evaluate(worker, "os.getppid()"), number)
            assert has_ended(worker.pid)
            with pytest.raises(HarnessError, match="starts workers died"):
                evaluate(worker, "1")
        with server.start(EXECUTE, Limits()) as worker:
            assert evaluate(worker, "'colorsys' in sys.modules")


@pytest.mark.parametrize("fork", [True, False])
def test_nothing_outlives_a_killed_judge(fork, tmp_path):
    command = [sys.executable, "-c", JUDGE, str(TESTS), str(fork)]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as judge:
        try:
            worker, parent, scratch = judge.stdout.readline().split()
        finally:
            judge.kill()
    assert has_ended(worker)
    assert has_ended(parent)
    if fork:
        assert not Path(scratch).exists()


def test_the_children_of_an_unconfined_worker_end_with_it(run):
    source = "import subprocess\nresult = subprocess.Popen(['sleep', '600']).pid"
    assert has_ended(run(source, confined=False))
