"""Code with a variant that its binding leaves out still fails, and is told the line to add."""

import re

import pytest
from support import FIXTURES, fuzzed, own_causes, write

BINDING = """
family = "mha"
target = "{file}:Layer"
init = {{ width = "E", heads = "H", has = {{ {has} }} }}
sizes = {{ E = "H * D", H = [2, 4], D = [4, 8, 16] }}
call = ["query:B,T,E"]
returns = ["output:B,T,E"]
parameters = {{ Wq = "qkv.weight[:E]", Wk = "qkv.weight[E:2*E]", Wv = "qkv.weight[2*E:]", Wo = "out.weight" }}

[options]
causal = true
"""
ROPE = 'rope = "half"'
YARN = 'rope_scaling = { rope_type = "yarn", factor = 8.0, original_max_position_embeddings = 4096 }'


def bound(folder, has, options):
    text = BINDING.format(file=(FIXTURES / "masks" / "modern.py").as_posix(), has=has)
    return write(folder / "modern.toml", text + "\n".join(options))


def lines_to_add(binding, warm):
    report = fuzzed(binding, warm, ["formula"], examples=15)
    assert not report.passed
    (failed,) = own_causes(report)
    return sorted(re.findall(r"`(\w+ = [^`]+)`", failed.message))


@pytest.mark.parametrize(
    ("has", "declared", "lines"),
    [
        ("cap = 7.5, window = 6", [], ["softcap = 7.5", "window = 6"]),
        ("cap = 50.0", [], ["softcap = 50.0"]),
        ("alibi = true", [], ["alibi = true"]),
        ("norm = 1e-6", [], ['qk_norm = "head"']),
        ("window = 48", [], ["window = 48"]),
        ("chunk = 4", [], ["chunk = 4"]),
        ("prefix = 11", [], ["prefix = 11"]),
        ("base = 500000.0", [], ["base = 500000.0", ROPE]),
        ("base = 1e4, linear = 2.5", [ROPE], ['rope_scaling = { rope_type = "linear", factor = 2.5 }']),
        ("base = 1e4, yarn = [8, 4096]", [ROPE], [YARN]),
    ],
)
@pytest.mark.sweep(keep=1)
def test_the_lines_that_are_given_make_it_pass(has, declared, lines, warm, tmp_path):
    assert lines_to_add(bound(tmp_path, has, declared), warm) == lines
    assert fuzzed(bound(tmp_path, has, [*declared, *lines]), warm, ["formula"], examples=5).passed


@pytest.mark.parametrize(
    ("has", "declared"),
    [("cap = 5.0, root = 0.45", []), ("cap = 5.0", ["softcap = 6.0"]), ("root = 1.0", [])],
)
@pytest.mark.sweep(keep=1)
def test_a_fault_is_not_taken_for_a_variant(has, declared, warm, tmp_path):
    assert lines_to_add(bound(tmp_path, has, declared), warm) == []
