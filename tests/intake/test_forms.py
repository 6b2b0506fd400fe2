"""The same work, handed in every way that people do."""

import os
import subprocess
import sys

import pytest
from handins import tarred, write, zipped
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.base.errors import UsageError
from harness.base.text import decode_source

CODE = "from helpers import ANSWER\n\n\nclass AdditiveAttention:\n    answer = ANSWER\n"
PLAIN = "class AdditiveAttention:\n    answer = 42\n"
OTHER = PLAIN.replace("42", "43")
TEST = "import additive\n\n\ndef test_it():\n    assert additive\n"
WORK = {"additive.py": CODE, "helpers.py": "ANSWER = 42\n", "test_additive.py": TEST}
COURSE = "python/tinyllm/seq2seq/additive.py"
ANSWER = "m.AdditiveAttention.answer"


def under(folder, files=WORK):
    return {f"{folder}{name}": content for name, content in files.items()}


def staged(submission, paths=None):
    paths = [p for p in submission.root.rglob("*") if p.is_file()] if paths is None else paths
    return sorted(path.relative_to(submission.root).as_posix() for path in paths)


FORMS = {
    "folder": (WORK, ""),
    "lone file": (WORK, "additive.py"),
    "extra top folders": (under("hw 4/final.v2/"), ""),
    "zip": ({"a.zip": zipped(WORK)}, "a.zip"),
    "zip in a folder": ({"a.zip": zipped(WORK)}, ""),
    "zipped twice": ({"a.zip": zipped({"b.zip": zipped(under("hw/"))})}, "a.zip"),
    "zips without their suffix": ({"upload": zipped({"inner.bin": zipped(WORK)})}, "upload"),
    "zip named as source": ({"additive.py": zipped(WORK)}, ""),
    "tar.gz": ({"a.tar.gz": tarred(under("./hw/"))}, "a.tar.gz"),
    "backslashes": ({"a.zip": zipped(under("hw\\src\\"))}, "a.zip"),
    "helpers zipped apart": ({"additive.py": CODE, "rest.zip": zipped({**WORK, "additive.py": CODE})}, ""),
    "macOS": ({"a.zip": zipped({**WORK, "__MACOSX/additive.py": OTHER, "._additive.py": OTHER})}, "a.zip"),
    "checkpoints": ({**WORK, ".ipynb_checkpoints/additive.py": OTHER}, ""),
    "environment": ({**WORK, "env/pyvenv.cfg": "", "env/lib/additive.py": OTHER}, ""),
    "zipped environment": (
        {"a.zip": zipped({**WORK, "env/pyvenv.cfg": "", "env/bin/python": "x"}, links=["env/bin/python"])},
        "a.zip",
    ),
    "all renamed": ({name.replace(".py", "-2.py"): text for name, text in WORK.items()}, ""),
    "downloaded again": ({name.replace(".py", " (1).py"): text for name, text in WORK.items()}, ""),
    "saved as text": ({f"{name}.txt": text for name, text in WORK.items()}, ""),
    "equal copies": ({**WORK, "additive-1.py": f"# again\n{CODE}", "test_additive (1).py": TEST}, ""),
    "an old draft by another name": ({**WORK, "draft.py": OTHER}, ""),
    "a damaged zip beside the work": ({**WORK, "data.zip": b"PK\3\4 cut short"}, ""),
    "big data": ({**WORK, "corpus.bin": bytes(5 << 20)}, ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_module_and_its_test(form, stage, evaluate):
    submission = stage(*FORMS[form])
    assert evaluate(submission, ANSWER) == "42"
    assert [test.name for test in submission.tests] == ["test_additive.py"]
    assert "corpus.bin" not in staged(submission)


@pytest.mark.parametrize(
    "name", ["additive (1).py", "Additive.py", "additive.py.txt", "hw4.py", "test_hw.py"]
)
@pytest.mark.parametrize("alone", [True, False])
def test_a_renamed_module_is_graded_and_shown_by_its_own_name(name, alone, stage, evaluate):
    submission = stage({name: PLAIN}, name if alone else "")
    assert evaluate(submission, ANSWER) == "42"
    assert submission.shown(submission.entry, 2) == (name, 2)
    assert submission.notes == (f"graded {name} as additive.py",)


def test_tests_that_import_the_old_name_reach_the_module(stage, evaluate):
    submission = stage({"hw4.py": PLAIN, "test_hw4.py": "from hw4 import AdditiveAttention"})
    assert evaluate(submission, "importlib.import_module('hw4') is m") == "True"
    assert list(map(str, submission.suite.support)) == ["hw4.py"]


def test_a_lone_file_brings_only_what_it_imports(stage, evaluate):
    files = {
        "mine": CODE,
        "helpers (1).py": "from deep.er import ANSWER",
        "deep/er.py": "ANSWER = 42",
        "deep/unused.py": "",
        "student-002.py": OTHER,
        "test_additive.py": TEST,
        "taxes.csv": "1,2",
    }
    submission = stage(files, "mine")
    assert staged(submission) == ["additive.py", "deep/er.py", "helpers.py"]
    assert evaluate(submission, ANSWER) == "42"


RELATIVE = CODE.replace("from helpers", "from .helpers")
PACKAGES = [
    ({COURSE: RELATIVE, "python/tinyllm/seq2seq/helpers.py": "ANSWER = 42"}, "", "tinyllm.seq2seq.additive"),
    (
        {COURSE: RELATIVE, "python/tinyllm/seq2seq/helpers.py": "ANSWER = 42"},
        COURSE,
        "tinyllm.seq2seq.additive",
    ),
    ({COURSE: PLAIN}, "python/tinyllm", "tinyllm.seq2seq.additive"),
    ({COURSE: PLAIN, "scratch/additive.py": OTHER}, "", "tinyllm.seq2seq.additive"),
    (under("src/attn/", {**WORK, "additive.py": RELATIVE, "__init__.py": ""}), "", "attn.additive"),
    (
        under("attn/", {**WORK, "additive.py": RELATIVE, "__init__.py": ""}),
        "attn/additive.py",
        "attn.additive",
    ),
    ({**WORK, "additive.py": RELATIVE}, "", "submission.additive"),
    (under("v1.2/", {**WORK, "additive.py": RELATIVE}), "", "submission.additive"),
    ({"additive/__init__.py": "from .core import *", "additive/core.py": PLAIN}, "", "additive"),
    ({"src/additive.py": CODE, "helpers.py": "ANSWER = 42"}, "", "additive"),
]


@pytest.mark.parametrize(("files", "path", "module_name"), PACKAGES)
def test_imports_work_wherever_the_module_lies(files, path, module_name, stage, evaluate):
    submission = stage(files, path)
    assert submission.module_name == module_name
    assert evaluate(submission, ANSWER) == "42"


def test_a_file_taken_out_of_the_course_goes_back_in(stage):
    submission = stage({"a.py": f"from ..nn.layers import Linear\n{PLAIN}"}, "a.py")
    assert (submission.module_name, submission.flavour) == ("tinyllm.seq2seq.additive", "tinyllm")


@pytest.mark.parametrize(
    "files",
    [
        {"additive.py": PLAIN, "additive-2.py": OTHER},
        {"a/additive.py": PLAIN, "b/additive.py": OTHER},
        {"first.py": PLAIN, "second.py": OTHER},
        {COURSE: f"{PLAIN}    raise NotImplementedError", "additive.py": OTHER},
    ],
)
def test_two_candidates_are_named_and_neither_is_chosen(files, stage):
    submission = stage({**files, "test_additive.py": TEST})
    assert submission.entry is None
    assert all(name in submission.problem for name in files)
    assert submission.tests


@pytest.mark.parametrize(
    ("files", "path", "cause"),
    [
        ({}, "", "empty"),
        ({"essay.pdf": b"%PDF\0"}, "", "holds essay.pdf"),
        ({"essay.pdf": b"%PDF\0"}, "essay.pdf", "essay.pdf is not Python source"),
        ({"additive.py": "#" * (2 << 20)}, "", "additive.py is larger than 1 MB"),
        ({"test_additive.py": TEST}, "test_additive.py", "holds test_additive.py"),
    ],
)
def test_nothing_to_grade_has_a_cause(files, path, cause, stage):
    submission = stage(files, path)
    assert submission.entry is None
    assert cause in submission.problem


@pytest.mark.parametrize("path", ["", COURSE])
def test_only_this_chapters_tests_are_taken(path, stage):
    chapter = "python/tests/l4-2-additive"
    files = {
        COURSE: PLAIN,
        "python/tinyllm/nn/layers.py": "",
        f"{chapter}/deep/mask_test.py": "import tinyllm.nn.layers, common, tinyllm.seq2seq.additive",
        f"{chapter}/case.json": "{}",
        "python/tests/common.py": "",
        "python/tests/conftest.py": "",
        "python/tests/l4-3-luong/test_luong.py": TEST,
        "python/tests/l4-3-luong/case.json": "{}",
    }
    submission = stage(files, path)
    assert [test.name for test in submission.tests] == ["mask_test.py"]
    assert submission.suite.root.name == "l4-2-additive"
    assert sorted(p.name for p in submission.suite.support) == ["case.json", "common.py", "conftest.py"]
    assert submission.suite.import_roots[0].name == "tests"
    assert any(name.endswith("nn/layers.py") for name in staged(submission))
    del files[f"{chapter}/deep/mask_test.py"]
    assert stage(files, path).tests == ()


def test_tests_of_other_modules_are_left_and_odd_names_are_made_collectable(stage):
    files = {**WORK, "test_additive-2.py": f"{TEST}# more", "tests.py": TEST}
    submission = stage({**files, "luong.py": "", "test_luong.py": "import luong"})
    assert staged(submission, submission.tests) == ["test_additive.py", "test_additive_2.py", "test_tests.py"]


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("declared", [True, False])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "latin-1", "cp1252"]
)
def test_any_encoding_reads_as_the_same_text(encoding, declared, newline, stage):
    text = (f"# coding: {encoding}" if declared else "#") + f"\n{PLAIN}word = 'café'\n"
    submission = stage({"additive.py": text.replace("\n", newline).encode(encoding)})
    assert submission.entry.read_bytes() == f"#\n{PLAIN}word = 'café'\n".encode()


def test_a_declared_encoding_is_believed_unless_it_cannot_be_right():
    assert decode_source("# coding: shift_jis\n'注意'".encode("shift_jis")) == "#\n'注意'"
    assert decode_source("# coding: utf-8\n'é'".encode("latin-1")) == "#\n'é'"


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.sampled_from([b"", b"\xff\xfe", b"# coding: utf-7\n", b"# coding: hex\n"]), st.binary())
def test_any_bytes_decode_to_text_that_can_be_saved(start, rest):
    assert b"\r" not in decode_source(start + rest).encode()


def test_links_are_followed_only_inside_the_submission(tmp_path, stage):
    write(tmp_path, {"outside/helpers.py": "SECRET = 1", "in/real/code.txt": CODE})
    (tmp_path / "in/additive.py").symlink_to("real/code.txt")
    (tmp_path / "in/helpers.py").symlink_to("../outside/helpers.py")
    (tmp_path / "in/tests").symlink_to("../outside")
    (tmp_path / "in/real/loop").symlink_to("..")
    os.mkfifo(tmp_path / "in/pipe.py")
    submission = stage({}, tmp_path / "in")
    assert staged(submission) == ["additive.py", "real/code.txt"]
    assert "helpers.py is a link" in submission.notes[0]
    assert staged(stage({}, tmp_path / "in/additive.py")) == ["additive.py"]


def test_the_digest_follows_content_only(stage):
    digest = stage(WORK).digest
    assert stage({**WORK, "__pycache__/a.pyc": "x"}).digest == digest
    assert stage({"a.zip": zipped(WORK)}, "a.zip").digest == digest
    assert all(stage({**WORK, name: f"{WORK[name]}#"}).digest != digest for name in WORK)


def test_a_missing_path_is_a_usage_error(stage):
    with pytest.raises(UsageError, match="does not exist"):
        stage({}, "nowhere")


def test_intake_does_not_import_numpy():
    script = "import sys, harness.grading.intake.submission; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
