import os
import subprocess
import sys

from handins import write

SCRIPT = """
import os, pathlib
from harness.grading.cohort.pool import run_all
from harness.base.errors import HarnessError

def work(task):
    tried = pathlib.Path(task)
    is_first = not tried.exists()
    tried.touch()
    if task == "always-dies" or (task == "dies-once" and is_first):
        os._exit(9)
    if task == "always-fails" or (task == "fails-once" and is_first):
        raise HarnessError("ours")
    return task.upper()

if __name__ == "__main__":
    for task, answer in run_all(work, "a dies-once b always-dies fails-once always-fails c".split(), 2):
        print(task, answer)
"""


def test_a_dead_process_or_a_fault_loses_no_other_task(tmp_path):
    # A student's file in the working directory must not be imported by the pool.
    write(tmp_path, {"script/main.py": SCRIPT, "pickle.py": "open('imported', 'w'); raise SystemExit"})
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONSAFEPATH"}
    environment["TMPDIR"] = str(tmp_path)
    command = [sys.executable, "script/main.py"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=120)
    assert sorted(done.stdout.splitlines()) == [
        "a A",
        "always-dies The grading process died, perhaps for lack of memory.",
        "always-fails ours",
        "b B",
        "c C",
        "dies-once DIES-ONCE",
        "fails-once FAILS-ONCE",
    ]
    assert not (tmp_path / "imported").exists()
