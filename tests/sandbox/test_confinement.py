"""Each guard is tried on files and listeners made here: without confinement, and then with it."""

import socket
import sys
from pathlib import Path

import pytest

import harness.impls
import harness.mutants
import harness.spec
from harness.base.errors import UsageError
from harness.sandbox import protections
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux confines")
EXECUTE = "sandbox.entries:execute"


@pytest.fixture
def guarded(run, forking_server):
    def guarded(protection, source, **options):
        if not protections.probe(forking_server)[protection]:
            pytest.skip(f"this system does not protect {protection}")
        source = f"import os, resource, socket, subprocess\n{source}\nresult = 'done'"
        assert run(source, **options) in ("PermissionError", "OSError")
        assert run(source, confined=False) == "done"

    return guarded


@pytest.mark.parametrize(
    "act",
    [
        "open(other).read()",
        "os.listdir(os.path.dirname(other))",
        "os.symlink(other, link := os.path.join(os.environ.get('TMPDIR', '/tmp'), f'{os.getpid()}.link'))\n"
        "try: open(link).read()\nfinally: os.remove(link)",
        "open(mine, 'a')",
        "os.truncate(mine, 0)",
        "os.remove(mine)",
        "open(mine + '.new', 'w')",
        "open(f'/proc/{os.getppid()}/environ').read()",
    ],
)
def test_other_files_are_out_of_reach(guarded, tmp_path, act):
    mine, other = tmp_path / "student-001" / "a.py", tmp_path / "student-002" / "a.py"
    for path in (mine, other):
        path.parent.mkdir()
        path.write_text("answer")
    guarded("files", f"mine, other = {str(mine)!r}, {str(other)!r}\n{act}", readable=[mine.parent])


@pytest.mark.parametrize("package", [harness, harness.impls, harness.mutants, harness.spec])
def test_our_package_is_unreadable_even_inside_a_readable_folder(guarded, package):
    guarded("files", f"open({package.__file__!r}).read()", readable=[Path(harness.__file__).parents[1]])


def test_one_worker_cannot_read_anothers_scratch(guarded, forking_server):
    with forking_server.start(EXECUTE, Limits()) as other:
        guarded("files", f"os.listdir({str(other.scratch)!r})")


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_listener_is_out_of_reach(guarded, tmp_path_factory, family, kind):
    with socket.socket(family, kind) as listener:
        listener.bind(
            ("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path_factory.mktemp("s") / "s")
        )
        if kind == socket.SOCK_STREAM:
            listener.listen()
        guarded("network", f"socket.socket({family:d}, {kind:d}).connect({listener.getsockname()!r})")


@pytest.mark.parametrize(
    "act",
    [
        "os.kill(os.getppid(), 0)",
        "os.fork() or os.kill(os.getpid(), 9)",
        "subprocess.run(['true'])",
        "resource.prlimit(0, resource.RLIMIT_CORE, (0, 0))",
    ],
)
def test_processes_and_limits_are_out_of_reach(guarded, act):
    guarded("processes", act)


def test_a_mode_cannot_be_changed(run, forking_server, tmp_path):
    path = tmp_path / "grades.csv"
    path.touch(0o600)
    run(f"import os\nos.chmod({str(path)!r}, 0o666)")
    assert path.stat().st_mode & 0o777 == (0o600 if protections.probe(forking_server)["processes"] else 0o666)


def test_only_its_own_descriptors_are_open(run):
    source = "import os\nresult = [n for n in range(200) if os.path.exists(f'/proc/self/fd/{n}')]"
    assert run(source) == [0, 1, 2, 3, 4]  # the streams, the connection and the last words


def test_ordinary_work_is_unhindered(run, tmp_path):
    (tmp_path / "data.txt").write_text("5")
    engine = Path(harness.impls.__file__).parent / "standin"
    source = f"""
import asyncio, concurrent.futures, decimal, logging, os, shutil, sys, tempfile, uuid
import hypothesis, numpy.linalg, numpy.testing
sys.path.append({str(engine)!r})
import tinyllm.nn.layers
asyncio.run(asyncio.sleep(0))
with tempfile.TemporaryDirectory() as folder, concurrent.futures.ThreadPoolExecutor(8) as pool:
    copy = shutil.copy({str(tmp_path / "data.txt")!r}, folder)
    os.rename(copy, "moved")
    result = sum(pool.map(lambda _: int(open("moved").read()), range(8)))
"""
    assert run(source, readable=[tmp_path / "data.txt", engine], seconds=60) == 40


def test_torch_runs_backward():
    source = "import torch\nx = torch.ones(300, 300, requires_grad=True)\n(x @ x).sum().backward()\n"
    with Server(["torch"]) as server, server.start(EXECUTE, Limits(seconds=60)) as worker:
        assert worker.ask({"source": source + "result = x.grad[0, 0].item()"})[0] == {"result": 600}


@pytest.mark.parametrize(
    ("library", "lost"), [("py_landlock", {"files"}), ("pyseccomp", {"network", "processes"})]
)
def test_a_missing_library_is_recorded_and_can_be_refused(
    library, lost, forking_server, monkeypatch, tmp_path
):
    usual = protections.probe(forking_server)
    (tmp_path / f"{library}.py").write_text("raise RuntimeError('not on this system')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(protections, "_found", {})
    found = protections.probe()
    assert found == usual | dict.fromkeys(lost, False)
    with pytest.raises(UsageError, match=f"{min(lost)}.*--require-confinement"):
        protections.require(found)
    protections.require(dict.fromkeys(found, True))
