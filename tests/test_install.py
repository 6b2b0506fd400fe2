"""What a plain install asks for on each platform."""

import subprocess
import sys
import tomllib

import pytest
from packaging.requirements import Requirement
from support import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def ranges(system, machine, extra):
    platform = {"sys_platform": system, "platform_machine": machine, "python_version": "3.12"}
    found = {}
    for each in map(Requirement, [*PROJECT["dependencies"], *PROJECT["optional-dependencies"][extra]]):
        if not each.marker or each.marker.evaluate(platform):
            found[each.name] = each.specifier & found.get(each.name, "")
    return found


def test_an_intel_mac_needs_no_rust_and_gets_a_torch():
    wanted = ranges("darwin", "x86_64", "torch")
    assert not wanted.keys() & {"mutmut", "libcst"}
    assert "2.2.2" in wanted["torch"]


@pytest.mark.parametrize("platform", [("linux", "x86_64"), ("darwin", "arm64"), ("win32", "AMD64")])
def test_elsewhere_mutmut_comes_unasked_in_the_version_of_the_extra(platform):
    plain, asked = ranges(*platform, "torch"), ranges("darwin", "x86_64", "mutants")
    assert (plain["mutmut"], plain["libcst"]) == (asked["mutmut"], asked["libcst"])
    assert "2.2.2" not in plain["torch"]


def test_without_mutmut_only_generate_stops_and_it_says_how_to_get_it(tmp_path):
    script = "import sys; sys.modules.update(mutmut=None, libcst=None); from harness.cli import main; main()"
    new, generate = (
        subprocess.run([sys.executable, "-c", script, "mutants", *words], cwd=tmp_path, capture_output=True)
        for words in (["new", "mine"], ["generate"])
    )
    assert (new.returncode, generate.returncode) == (0, 2)
    assert b'pip install ".[mutants]"' in generate.stderr


def test_a_torch_that_cannot_talk_to_numpy_still_gets_and_gives_arrays():
    stale = """
import torch
def refuse(*_):
    raise RuntimeError("Numpy is not available")
torch.from_numpy = torch.Tensor.numpy = refuse
import numpy as np
from harness.calling.backends.torch_backend import BACKEND
backend = BACKEND()
for array in (np.array([[1.5, -2]]).T, np.array([True, False]), np.array(3), np.zeros((0, 2))):
    for dtype in ("float64", "float16", "bfloat16"):
        np.testing.assert_array_equal(backend.array("x", backend.constant(array, dtype)), array)
"""
    done = subprocess.run([sys.executable, "-c", stale], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
