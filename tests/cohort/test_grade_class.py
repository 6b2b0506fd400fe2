"""`harness grade-class`, as an instructor runs it."""

import json
import os
import signal
import subprocess
import time
from functools import partial

import pytest
from generated_class import CYCLE, grades, right_submission, sheet, untimed, write_class
from handins import write, zipped
from support import HARNESS, harness, reported, with_pitfalls

RIGHT, WRONG = with_pitfalls("numpy"), with_pitfalls("numpy", "s02")


def stored(out):
    return {path.name: path.read_bytes() for path in (out / "results").glob("*.json")}


def stop_midway(arguments, out, results, number):
    """Starts a run, and signals it once it has stored this many results."""
    command = [HARNESS, *map(str, arguments)]
    # A test run that was started in the background ignores Ctrl-C, and so would its children.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    process = subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, preexec_fn=heed
    )
    while len(stored(out)) < results and process.poll() is None:
        time.sleep(0.02)
    (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)  # a terminal signals the group
    errors = process.communicate(timeout=60)[1]  # returns only when the pool's processes are gone too
    return process.returncode, errors


def test_a_class_is_interrupted_killed_and_resumed(tmp_path):
    source, out = tmp_path / "class", tmp_path / "out"
    verdicts = write_class(source, CYCLE, without=(1, 2, 3, 9, 10, 11))
    write(tmp_path, {"a.toml": 'feedback = "hint"\n[limits]\nseconds = 2'})
    assignment = ("--assignment", tmp_path / "a.toml")
    arguments = ("grade-class", source, "--out", out, "--jobs", 2, *assignment)

    code, errors = stop_midway(arguments, out, 2, signal.SIGINT)
    assert (code, "resume" in errors, "Traceback" in errors) == (130, True, False)
    assert stop_midway(arguments, out, 6, signal.SIGKILL)[0] == -signal.SIGKILL
    before = stored(out)
    assert not (out / "grades.csv").exists()
    done = harness(*arguments)
    assert done.returncode == 0, done.stderr
    assert f"{len(before)} were unchanged" in done.stdout
    assert before.items() <= stored(out).items()

    rows = grades(out)
    assert {name: row["passed"] == "true" for name, row in rows.items()} == verdicts
    assert [rows[f"student-{n:03}"]["pitfalls"] for n in (7, 8)] == ["s01", "s02"]
    assert "SyntaxError" in rows["student-013"]["cause"]
    assert "while True" in rows["student-016"]["cause"]
    assert "additive-2.py" in rows["student-017"]["cause"]
    assert [(row["status"], row["score"]) for row in list(rows.values())[-2:]] == [
        ("no code", "0.0"),
        ("unreadable", "0.0"),
    ]
    assert all((out / row["feedback"]).is_file() for row in rows.values())
    for name in ("student-012", "student-017"):
        alone = reported("grade", source / name, *assignment)[1]
        assert untimed(json.loads((out / "feedback" / f"{name}.json").read_text())) == untimed(alone)
        assert float(rows[name]["score"]) == alone["score"]
    assert "s04" in (out / "class.html").read_text()
    assert all("s04" not in (out / f"feedback/student-012.{kind}").read_text() for kind in ("json", "html"))


def test_only_what_changed_is_graded_again(tmp_path):
    source = write(tmp_path, {"a.py": RIGHT, "b.py": WRONG, "c.py": RIGHT, "lab.toml": "points = 10"})
    out = source / "graded" / "week-4"

    def run():
        done = harness("grade-class", source, "--out", out, "--jobs", 1, "--assignment", source / "lab.toml")
        assert done.returncode == 0, done.stderr
        return done.stdout, {name: row["passed"] for name, row in grades(out).items()}

    assert run()[1] == {"a.py": "true", "b.py": "false", "c.py": "true"}
    write(source, {"a.py": RIGHT, "b.py": RIGHT, "lab.toml": "points = 20"})
    (source / "c.py").unlink()
    printed, verdicts = run()
    assert "1 were unchanged" in printed
    assert verdicts == {"a.py": "true", "b.py": "true"}
    assert grades(out)["a.py"]["points"] == "20.0"
    assert not list((out / "feedback").glob("c.py*"))
    write(source, {"lab.toml": "seed = 5"})
    assert "unchanged" not in run()[0]


def test_a_canvas_export_gives_an_import_file(tmp_path):
    files = {
        f"student001_101_{9001 + n}_{name}": text
        for n, (name, text) in enumerate(right_submission(0).items())
    }
    files["student002_LATE_102_9003_work.zip"] = zipped({"../additive.py": RIGHT})
    write(tmp_path, {"export.zip": zipped(files), "a.toml": 'title = "Lab"\npoints = 10\ncanvas_id = 7'})
    options = ("--assignment", "a.toml", "--only", "code", "--ref-deps")
    done = harness("grade-class", "export.zip", "--out", "out", *options, cwd=tmp_path)
    assert "outside its folder" in done.stdout
    lines = [(line["ID"], line["Lab (7)"]) for line in sheet(tmp_path / "out/canvas.csv")]
    assert lines == [("", "10.0"), ("101", "10.0"), ("102", "0.0")]


def test_what_is_not_the_students_fault_gets_no_score_and_is_not_stored(tmp_path):
    # A torch that cannot be imported is a fault of the installation.
    write(tmp_path, {"class/a.py": RIGHT, "class/b.py": with_pitfalls("torch"), "lib/torch.py": "1 / 0"})
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "lib")}
    done = harness("grade-class", "class", "--out", "out", "--jobs", 1, cwd=tmp_path, env=environment)
    assert done.returncode == 3
    rows = grades(tmp_path / "out").values()
    assert [(row["score"], row["status"]) for row in rows] == [("1.0", "graded"), ("", "error")]
    assert list(stored(tmp_path / "out")) == ["a.py.json"]


@pytest.mark.parametrize(
    ("out", "cause"), [("", "would mix"), ("a/out", "inside the submission a"), ("b.py/x", "")]
)
def test_an_unusable_output_folder_is_refused(out, cause, tmp_path):
    write(tmp_path, {"a/additive.py": RIGHT, "b.py": RIGHT})
    done = harness("grade-class", tmp_path, "--out", tmp_path / out)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)
