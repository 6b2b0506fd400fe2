import os
import subprocess
import sys
import tracemalloc

import pytest

from harness.base.errors import HarnessError
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server

LATE = "ran past the limit of 0.2 s"
SWALLOWER = "n = 0\nwhile True:\n try:\n  n += len(str(n))\n  n -= 1\n except BaseException:\n  pass"
ENDINGS = {
    "os._exit": ("import os\nos._exit(3)", "exit", "called os._exit(3)", 2),
    "sys.exit": ("import sys\nsys.exit(0)", "exit", "called sys.exit(0)", 2),
    "interrupt": ("\nraise KeyboardInterrupt", "exit", "raised KeyboardInterrupt", 2),
    "C exit": (
        "import ctypes\nctypes.CDLL(None)._exit(7)",
        "exit",
        "ended the process with exit code 7",
        None,
    ),
    "segfault": ("import ctypes\nctypes.string_at(0)", "signal", "crashed with a segmentation fault", 2),
    "abort": ("import os\nos.abort()", "signal", "aborted the process", 2),
    "kill": (
        "import os\nos.kill(os.getpid(), 9)",
        "exit",
        "ended its own process with the signal SIGKILL",
        2,
    ),
    "raise": (
        "import signal\nsignal.raise_signal(15)",
        "exit",
        "ended its own process with the signal SIGTERM",
        2,
    ),
    "alarm": ("import signal\nsignal.raise_signal(14)", "signal", "was ended by the signal SIGALRM", None),
    "loop": ("\nwhile True: pass", "timeout", LATE, 2),
    "swallowing loop": (SWALLOWER, "timeout", LATE, 2),
    "loop in C": ("import itertools\nsum(itertools.repeat(0))", "timeout", LATE, 2),
    "sleep": ("import time\ntime.sleep(600)", "timeout", LATE, 2),
    "hog": ("x = []\nwhile True: x.append(bytearray(2**22))", "memory", "used more than 32 MB of memory", 2),
    "prints": ("while True:\n print('x' * 99)", "output", "printed more than 1 MB", 2),
    "writes": ("import os\nwhile True:\n os.write(2, b'x' * 999)", "output", "printed more than 1 MB", 3),
    "garbage": (
        "import os\nos.write(channel._replies, b'hi')",
        "protocol",
        "wrote into the connection",
        None,
    ),
    "huge reply": ("result = 'x' * 3_000_000", "protocol", "returned more than 2 MB of text", None),
}


def check_ending(server, source, kind, message, line):
    limits = Limits(seconds=0.2 if kind == "timeout" else 20, memory_mb=32, output_mb=1)
    with server.start("sandbox.entries:execute", limits) as worker:
        with pytest.raises(WorkerEnded) as caught:
            worker.ask({"source": source, "file": "élève 学.py"})
        with pytest.raises(WorkerEnded) as again:
            worker.ask({"source": ""})
    ended = caught.value
    assert again.value is ended
    assert ended.kind == kind
    assert ended.message.startswith(message)
    assert [at for file, at, _ in ended.stack if file == "élève 学.py"] == ([line] if line else [])
    if line:
        functions = [function for _, _, function in ended.stack]
        assert functions[functions.index("execute") + 1] == "<module>"


@pytest.mark.parametrize("name", ENDINGS)
def test_the_true_cause_and_line_are_given(forking_server, name):
    check_ending(forking_server, *ENDINGS[name])


@pytest.mark.parametrize("name", ["os._exit", "segfault", "swallowing loop", "prints"])
def test_a_spawned_worker_ends_the_same_way(name):
    with Server(fork=False) as server:
        check_ending(server, *ENDINGS[name])


def test_closing_the_connection_is_named(run):
    with pytest.raises(WorkerEnded, match="closed the connection"):
        run("import os, time\nos.close(3)\ntime.sleep(600)")


def test_input_finds_the_end_of_the_file(run):
    assert run("input()") == "EOFError"


def test_a_fault_of_the_entry_function_is_ours(run):
    with pytest.raises(HarnessError, match="ZeroDivisionError"):
        run("1 / 0")


def test_prints_are_kept_apart_and_counted_by_request(forking_server):
    source = "import sys\nprint('a')\nprint('b', file=sys.stderr)\nprint('c' * 700_000)\nresult = 1"
    with forking_server.start("sandbox.entries:execute", Limits(output_mb=1)) as worker:
        assert [worker.ask({"source": source})[0] for _ in range(4)] == [{"result": 1}] * 4
        assert worker.printed == "a\nb\n" + "c" * 4092


def test_the_judge_does_not_hold_a_flood(run):
    run("")
    tracemalloc.start()
    try:
        with pytest.raises(WorkerEnded, match="printed more than 100 MB"):
            run("while True: print('x' * 100_000)", output_mb=100, seconds=60)
        assert tracemalloc.get_traced_memory()[1] < 2_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.skipif(sys.platform != "linux", reason="needs the scheduler's statistics")
def test_waiting_for_a_core_is_not_charged(forking_server):
    core = {min(os.sched_getaffinity(0))}
    source = (
        "import time\nstart, cpu = time.monotonic(), time.process_time()\n"
        "while time.monotonic() - start < 1 and time.process_time() - cpu < 0.4: pass\nresult = 'done'"
    )
    rival = subprocess.Popen([sys.executable, "-S", "-c", "while True: pass"])
    try:
        os.sched_setaffinity(rival.pid, core)
        with forking_server.start("sandbox.entries:execute", Limits(seconds=0.6)) as worker:
            os.sched_setaffinity(worker.pid, core)
            os.setpriority(os.PRIO_PROCESS, worker.pid, min(19, os.getpriority(os.PRIO_PROCESS, 0) + 5))
            assert worker.ask({"source": source})[0] == {"result": "done"}
    finally:
        rival.kill()
        rival.wait()
