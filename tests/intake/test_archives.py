"""Archives that must be refused, and damage that must never become a traceback."""

import contextlib
import gzip

import pytest
from handins import tarred, zipped
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from harness.base.errors import UsageError
from harness.grading.intake import limits

WORK = {"additive.py": "class AdditiveAttention: ...\n"}


def nested(depth):
    return zipped(WORK) if depth == 1 else zipped({"inner.zip": nested(depth - 1)})


def with_password():
    data = bytearray(zipped(WORK))
    data[data.index(b"PK\1\2") + 8] |= 1
    return bytes(data)


REFUSED = {
    "parent": (lambda: zipped({**WORK, "../x.py": ""}), "outside its folder"),
    "parent with backslashes": (lambda: zipped({**WORK, "a\\..\\..\\x.py": ""}), "outside its folder"),
    "absolute": (lambda: tarred({**WORK, "/x.py": ""}), "outside its folder"),
    "drive": (lambda: zipped({**WORK, "C:\\x.py": ""}), "outside its folder"),
    "zip link": (lambda: zipped({**WORK, "x.py": "additive.py"}, links=["x.py"]), "is a link"),
    "tar link": (lambda: tarred({**WORK, "x.py": "additive.py"}, links=["x.py"]), "is a link"),
    "nesting": (lambda: nested(limits.NESTING + 1), "nest more than"),
    "deep folders": (lambda: zipped({"a/" * 50 + "x.py": ""}), "nest more than"),
    "count": (lambda: zipped({f"{n}.txt": "" for n in range(limits.FILES + 1)}), "10,000 files"),
    "long name": (lambda: zipped({**WORK, "x" * 300: ""}), "longer than"),
    "a file that is also a folder": (lambda: zipped({**WORK, "additive.py/x.py": ""}), "cannot be saved"),
    "password": (with_password, "password"),
    "cut short": (lambda: zipped(WORK)[:60], "damaged"),
    "not an archive": (lambda: b"<html>Sign in</html>", "damaged"),
    "rar": (lambda: b"Rar!\x1a\7\0", "Hand in a zip"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_bad_archive_is_refused_with_its_cause(case, stage):
    build, cause = REFUSED[case]
    with pytest.raises(UsageError, match=cause):
        stage({"a.zip": build()}, "a.zip")


def test_the_deepest_allowed_nesting_is_read(stage):
    assert stage({"a.zip": nested(limits.NESTING)}, "a.zip").entry


@pytest.mark.parametrize(
    "build",
    [
        lambda: zipped({**WORK, "zeros": bytes(3 << 20)}),
        lambda: gzip.compress(bytes(3 << 20)),
        lambda: zipped({f"{n}.zip": zipped({"zeros": bytes(1 << 20)}) for n in range(3)}),
    ],
)
def test_the_size_limit_holds_across_nested_archives(build, stage, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", 2 << 20)
    with pytest.raises(UsageError, match="unpacks to more than 2 MB"):
        stage({"a.zip": build()}, "a.zip")


def test_saved_arrays_are_data_although_they_are_zips(stage):
    submission = stage({"case.npz": zipped(WORK)})
    assert submission.entry is None
    assert (submission.root / "case.npz").exists()


@settings(
    derandomize=True, max_examples=300, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(
    st.sampled_from([zipped(WORK), nested(2), gzip.decompress(tarred(WORK))[:1536]]),
    st.lists(st.tuples(st.integers(4, 600), st.integers(0, 255)), min_size=1, max_size=3),
)
def test_a_damaged_archive_is_refused_or_gives_a_module_or_a_cause(stage, archive, damage):
    data = bytearray(archive)
    for position, value in damage:
        data[position % len(data)] = value
    with contextlib.suppress(UsageError):
        submission = stage({"a.zip": bytes(data)}, "a.zip")
        assert bool(submission.entry) != bool(submission.problem)
