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


def test_an_intel_mac_needs_no_rust_and_gets_a_torch_and_a_numpy_that_fit():
    wanted = ranges("darwin", "x86_64", "torch")
    assert not wanted.keys() & {"mutmut", "libcst"}
    assert "2.2.2" in wanted["torch"]
    assert list(wanted["numpy"].filter(["1.26.4", "2.0.0"])) == ["1.26.4"]


@pytest.mark.parametrize("platform", [("linux", "x86_64"), ("darwin", "arm64"), ("win32", "AMD64")])
def test_elsewhere_mutmut_comes_unasked_in_the_version_of_the_extra(platform):
    plain, asked = ranges(*platform, "torch"), ranges("darwin", "x86_64", "mutants")
    assert (plain["mutmut"], plain["libcst"]) == (asked["mutmut"], asked["libcst"])
    assert "1.26.4" not in plain["numpy"]


def test_without_mutmut_only_generate_stops_and_it_says_how_to_get_it(tmp_path):
    script = "import sys; sys.modules.update(mutmut=None, libcst=None); from harness.cli import main; main()"
    new, generate = (
        subprocess.run([sys.executable, "-c", script, "mutants", *words], cwd=tmp_path, capture_output=True)
        for words in (["new", "mine"], ["generate"])
    )
    assert (new.returncode, generate.returncode) == (0, 2)
    assert b'pip install ".[mutants]"' in generate.stderr
