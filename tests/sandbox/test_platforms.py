"""What can be simulated here of notebooks' installs, macOS and Windows."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from support import reference, write

from harness.sandbox.limits import Limits
from harness.sandbox.server import Server

EXECUTE = "sandbox.entries:execute"
# A kernel is started by a script that lies among the installed packages.
CELL = """
import sys, threading, numpy, pathlib
sys.argv[0] = str(pathlib.Path(numpy.__file__).parents[1] / "ipykernel_launcher.py")
import harness
print(harness.grade("additive.py", only="code").score)
thread = threading.Thread(target=lambda: print(harness.fuzz("additive.py", examples=2, seed=0).passed))
thread.start()
thread.join()
"""


@pytest.mark.skipif(sys.prefix == sys.base_prefix or os.name != "posix", reason="needs a virtual environment")
def test_a_notebook_whose_packages_lie_outside_its_pythons_prefix(tmp_path):
    packages = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": str(tmp_path / ".local")}))
    packages.parent.mkdir(parents=True)
    packages.symlink_to(sysconfig.get_path("purelib"))
    write(tmp_path / "content" / "additive.py", reference("numpy"))
    done = subprocess.run(
        [sys._base_executable, "-c", CELL],
        cwd=tmp_path / "content",
        env=os.environ | {"PYTHONUSERBASE": str(tmp_path / ".local")},
        capture_output=True,
        text=True,
    )
    assert done.stdout.split() == ["1.0", "True"], done.stderr


def test_the_scripts_folder_is_kept_only_if_it_holds_libraries(monkeypatch, tmp_path):
    write(tmp_path / "target" / "hypothesis" / "__init__.py", "")
    write(tmp_path / "class" / "numpy" / "additive.py", "")
    for name, is_kept in (("target", True), ("class", False)):
        monkeypatch.setattr(sys, "argv", [str(tmp_path / name / "launcher.py")])
        monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / name)])
        with Server() as server, server.start(EXECUTE, Limits()) as worker:
            path = worker.ask({"source": "import sys; result = sys.path"})[0]["result"]
        assert (str(tmp_path / name) in path) == is_kept


def test_macos_spawns_its_workers(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        server = Server()
    with server, server.start(EXECUTE, Limits()) as worker:
        assert worker.ask({"source": "import os; result = os.getppid()"})[0]["result"] == os.getpid()


@pytest.mark.parametrize("refusals", [2, 1000])
def test_a_file_that_windows_still_locks_stops_nothing(forking_server, monkeypatch, refusals):
    unlink, left = os.unlink, {}

    def locked(path, **options):
        left[path] = left.get(path, refusals) - 1
        if left[path] >= 0:
            raise PermissionError(13, "The process cannot access the file")
        unlink(path, **options)

    with forking_server.start(EXECUTE, Limits()) as worker:
        worker.ask({"source": "log = open('log', 'w')"})
        monkeypatch.setattr(os, "unlink", locked)
    assert len(list(worker.scratch.parent.glob(f"{worker.scratch.name}*"))) == (0 if refusals == 2 else 2)
