"""Layouts in which several students could be taken for one, or someone could be passed over."""

import os
import subprocess

import pytest
from generated_class import grades, sheet
from handins import tarred, write, zipped
from support import HARNESS, harness, with_pitfalls

from harness.base.errors import UsageError
from harness.grading.assignment import Assignment
from harness.grading.cohort.exports import open_export

UUID = "0f2b8c1e-5d4a-4e7b-9c3f-0a1b2c3d4e5f"


def code(names):
    """Each file is somebody's own work."""
    return {name: f"class AdditiveAttention: 'by {name}'" for name in names.split()}


@pytest.fixture
def read(tmp_path):
    def export(files, platform=None, path=""):
        source = write(tmp_path / "in", files) / path
        with open_export(source, Assignment().folder.parts[0].layout, platform=platform) as found:
            return found

    return export


def ids(export):
    return sorted(who.platform_id for hand_in in export.hand_ins for who in hand_in.submitters)


def names(export):
    return [hand_in.name for hand_in in export.hand_ins]


@pytest.mark.parametrize(
    "files",
    [
        ["README.txt", *(f"submissions/student{n}_10{n}_55_additive.py" for n in range(3))],
        [f"wrap/{name}/additive.py" for name in ("student-1", "student-2", "test")],
        [f"lab_1_100{n}_student.py" for n in range(3)],
    ],
)
def test_each_of_three_students_is_found(files, read):
    assert len(read(dict.fromkeys(files, "")).hand_ins) == 3


@pytest.mark.parametrize(
    "files",
    [
        "a_2026_4_additive.py b_2026_4_additive.py c_2026_4_additive.py",
        "hw4_2026_11_a.py hw4_2026_11_b.py hw4_2026_11_c.py",
        "hw4_2026_11_a.py hw4_2026_12_b.py",
        "a_2026_11_3_additive.py b_2026_10_4_additive.py",
        "a_20261103_1200_additive.py b_20261104_0930_additive.py c_20261105_153000_additive.py",
        "a_261101_1530_additive.py b_261102_101500_additive.py",
        "a_2026_10_5001_additive.py b_2026_11_5002_additive.py",
        "a_1001_1_additive.py b_1002_2_additive.py",
        "a_1001_231_additive.py b_1002_231_additive.py",
        "a_1001_20261103_additive.py b_1002_20261104_additive.py",
        "a_231_1001_additive.py b_231_1002_additive.py",
        "a.py b.py c_12345_67890_additive.py",
    ],
)
def test_names_that_only_look_like_canvas_give_a_row_each_and_no_id(files, read):
    export = read(code(files))
    assert (names(export), ids(export)) == (files.split(), [])
    assert "--platform canvas" in export.notices[0]


@pytest.mark.parametrize(
    ("files", "users"),
    [
        ("red_1_101_9001_additive.py blue_1_102_9002_additive.py red_2_103_9003_additive.py", "101 102 103"),
        ("team_1_101_9001_additive.py team_2_102_9002_additive.py", "101 102"),
        ("team_1_101_9001_additive.py team_1_101_9002_test_additive.py", "101"),
        ("team_1_LATE_101_9001_additive.py team_2_102_text.html 7_103_9003_additive.py", "101 102 103"),
        ("a_2026_101_9001_additive.py b_2026_102_9002_additive.py", "101 102"),
        ("room_305_5001_90001_additive.py owls_5002_90002_additive.py", "5001 5002"),
        ("a_101_9001_4_2_additive.py b_102_9002_4_2_additive.py", "101 102"),
        ("a_101_9001_20231234_additive.py b_102_9002_additive.py", "101 102"),
        ("a_101_9001_code.zip a_101_9002_report.zip b_102_9003_code.zip b_102_9004_data.zip", "101 102"),
        ("a_7_9001_additive.py a_8_9002_additive.py b_2026_9003_additive.py", "2026 7 8"),
        ("a_101_9001_additive.py a_101_9002_additive-1.py b_102_9003_additive.py", "101 102"),
    ],
)
def test_canvas_names_give_the_real_user_ids(files, users, read):
    export = read(code(files))
    assert (ids(export), len(export.hand_ins), export.notices) == (users.split(), len(users.split()), [])


def test_a_groups_members_share_an_attachment_and_a_stray_file_gets_no_id(read):
    shared = dict.fromkeys(["a_101_9001_additive.py", "b_102_9001_additive.py"], "")
    export = read(shared | code("hw4_2026_11_by_email.py"))
    assert (names(export), ids(export)) == (["a_101", "b_102", "hw4_2026_11_by_email.py"], ["101", "102"])


@pytest.mark.parametrize(
    ("files", "platform", "rows"),
    [
        ("cs_231_1001_a.py cs_231_1002_b.py", "folder", "cs_231_1001_a.py cs_231_1002_b.py"),
        ("a_101_9001_x.py new_101_9002_y.py b_102_9003_x.py", "canvas", "a_101 b_102"),
        ("a_101_5001_90001_x.py b_102_5002_90002_x.py", "canvas", "a_101 b_102"),
        ("a_101_5001_90001_x.py b_102_5002_90002_x.py", "canvas-groups", "a_101_5001 b_102_5002"),
        ("mon/a/additive.py mon/b/additive.py tue/c.py tue/d.py", "folder", "mon tue"),
        ("late.py all/a_101_9001_x.py all/b_102_9002_x.py", "folder", "all late.py"),
        ("wrap/additive.py wrap/b.py", "folder", "wrap"),
    ],
)
def test_what_is_unclear_stops_the_run_until_an_option_settles_it(files, platform, rows, read):
    with pytest.raises(UsageError, match=f"`--platform {platform}`") as stop:
        read(code(files))
    assert any(file.partition("/")[0] in str(stop.value) for file in files.split())
    assert names(read({}, platform)) == rows.split()


def test_a_platform_that_no_name_fits_is_refused(read):
    with pytest.raises(UsageError, match=r"assignsubmission.*a\.py"):
        read(code("a.py b.py"), "moodle")


def test_a_loose_module_keeps_its_tests_and_helpers(read):
    files = code("a_2026_4_additive.py b_2026_4_additive.py b_2026_4_other.py")
    files["a_2026_4_additive.py"] += "\nfrom masks import length_mask"
    export = read(files | dict.fromkeys(["a_2026_4_test_mine.py", "a_2026_4_masks.py"], ""))
    assert [[item.name for item in hand_in.items] for hand_in in export.hand_ins] == [
        ["a_2026_4_additive.py", "masks.py", "test_mine.py"],
        ["b_2026_4_additive.py"],
        ["b_2026_4_other.py"],
    ]


@pytest.mark.parametrize("joint", ["_", "/", "_/"])
def test_moodles_teams_are_whole_and_apart(joint, read):
    teams = ["Default group", "Someone_7", "Team A_7"]
    files = [f"{team}_assignsubmission_file{joint}{name}" for team in teams for name in ("a.py", "b.py")]
    assert names(read(dict.fromkeys(files, ""))) == teams


@pytest.mark.parametrize("pack", [None, zipped, tarred])
def test_every_entry_has_a_row_or_a_reason(pack, read):
    kept = code("a/additive.py venv/additive.py .b/src/x.py .c.py node_modules/additive.py additive.py")
    others = code(".ipynb_checkpoints/a.py .venv/lib/site-packages/additive.py .DS_Store README.md list.csv")
    files = {f"class/{name}": text for name, text in (kept | others).items()} | {"notes.pdf": ""}
    export = read({"e": pack(files)}, path="e") if pack else read(files)
    assert names(export) == sorted(name.partition("/")[0] for name in kept)
    assert set(export.left_out) == {"notes.pdf", *(f"class/{name.partition('/')[0]}" for name in others)}


def test_an_empty_folder_in_a_zip_has_a_row(read):
    assert names(read({"e.zip": zipped({"a/": "", "a/additive.py": "", "b/": ""})})) == ["a", "b"]


def test_later_canvas_uploads_and_anonymous_work(tmp_path):
    right = with_pitfalls("numpy")
    module = (
        "import pathlib\nfrom helper import *\npathlib.Path(__file__).with_name('sizes.json').read_text()"
    )
    files = {
        f"a_101_9001_additive-{UUID}.py": module,
        f"a_101_9002_helper-{UUID}.py": right,
        f"a_101_9003_sizes-{UUID}.json": "[]",
        "anon_12xQz_9004_additive.py": right,
        "LATE_anon_34567_9005_additive.py": right,
        ".hidden.py": right,
        "README.md": "",
    }
    done = harness("grade-class", write(tmp_path / "in", files), "--out", tmp_path / "out", "--jobs", 1)
    assert [
        (row["Student"], row["ID"], row["Attention"]) for row in sheet(tmp_path / "out/canvas.csv")[1:]
    ] == [
        (".hidden.py", "", "100.0"),
        ("a", "101", "100.0"),
        ("anon_12xQz", "", "100.0"),
        ("anon_34567", "", "100.0"),
    ]
    assert "anonymous" in done.stdout
    assert "Left out README.md: it is a note" in done.stdout
    assert "README.md" in (tmp_path / "out/class.html").read_text()


def test_a_closed_pipe_loses_no_row(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    write(tmp_path, {"in/a.py": with_pitfalls("numpy"), "in/b.pdf": ""})
    command = [HARNESS, "grade-class", "in", "--out", "out", "--jobs", "1"]
    with os.fdopen(writer, "wb") as closed:
        assert subprocess.run(command, stdout=closed, stderr=closed, cwd=tmp_path).returncode == 0
    assert list(grades(tmp_path / "out")) == ["a.py", "b.pdf"]


def test_an_ascii_locale_garbles_no_name(tmp_path):
    files = {
        "é/additive.py": with_pitfalls("numpy"),
        "b.zip": zipped({"Übung/additive.py": with_pitfalls("numpy")}),
    }
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    arguments = (write(tmp_path / "in", files), "--out", tmp_path / "out", "--jobs", 1)
    harness("grade-class", *arguments, env=os.environ | locale)
    assert {name: row["score"] for name, row in grades(tmp_path / "out").items()} == {
        "b.zip": "1.0",
        "é": "1.0",
    }
