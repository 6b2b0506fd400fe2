import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.base.errors import UsageError
from harness.base.text import decode, decode_source
from harness.grading.assignment import load_assignment

WORDS = ["€5", "éé", "½", "Übung — “x”", 'encoding="latin-1" é', "1×2"]  # noqa: RUF001


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
@pytest.mark.parametrize("word", WORDS)
def test_a_short_file_is_not_taken_for_another_encoding(word, encoding):
    text = f"title = '{word}'\n"
    assert decode(text.encode(encoding)) == decode_source(text.encode(encoding)) == text


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.text(st.characters(categories=["L", "N", "P", "S"])))
def test_utf_8_is_always_read_as_utf_8(word):
    assert decode(f"title = '{word}'".encode()) == f"title = '{word}'"


def test_a_coding_line_wins_over_utf_8_and_may_be_the_second():
    assert decode_source("#!python\n# coding: cp1251\n'Рё'".encode("cp1251")) == "#!python\n#\n'Рё'"


def test_a_file_that_is_no_text_is_not_an_empty_one(tmp_path):
    (tmp_path / "a.toml").write_bytes(bytes([0, 129, 1, 255, 2]) * 41)
    with pytest.raises(UsageError, match="not valid TOML"):
        load_assignment(tmp_path / "a.toml")
