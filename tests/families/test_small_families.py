"""sinusoidal, softmax, linear, mask and cache, on code that shares nothing with their references."""

import tomllib
from contextlib import ExitStack

import numpy as np
import pytest
import tomlkit
from support import FIXTURES, edited, fuzzed, harness, write

from harness.base.errors import UsageError
from harness.engine.diagnosis import diagnose
from harness.engine.references import ReferencePool
from harness.engine.runner import run_checks
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.mutants.catalogue import load_catalogue
from harness.properties.families import load_family
from harness.properties.inputs.choosing import SeededChooser, choose_recipe
from harness.reports.html import report_page
from harness.spec import Case
from harness.spec.precision import SINGLE

FOLDER = FIXTURES / "families"
BINDINGS = tomllib.loads((FOLDER / "small.toml").read_text())
HAZARDS = {
    "masked-softmax": ["empty-row"],
    "joined": ["own-copy"],
    "slide": ["own-copy"],
    "buffers": ["float64"],
}
FAULTS = [
    ("table", "exponent-doubled", "np.float32(i / width)", "np.float32(2 * i / width)"),
    ("table", "positions-from-one", "np.float32(position)", "np.float32(position + 1)"),
    ("encoding", "added-along-batch", "self.pe[: x.size(1)]", "self.pe[: x.size(0), None]"),
    ("encoding", "frequencies-inverted", "(-math.log", "(math.log"),
    ("encoding", "dropout-in-eval", "nn.Dropout(dropout)", "lambda x: nn.functional.dropout(x, dropout)"),
    ("encoding", "dropout-missing", "self.dropout(x + self.pe[: x.size(1)])", "x + self.pe[: x.size(1)]"),
    ("encoding", "dropout-before-sum", "(x + self.pe[: x.size(1)])", "(x) + self.pe[: x.size(1)]"),
    ("softmax-layer", "global-max", "Z.max(axis=self.dim, keepdims=True)", "Z.max()"),
    ("softmax-layer", "wrong-axis", "self.dim = dim", "self.dim = -1"),
    ("softmax-layer", "no-row-sum", " - A[..., None] * A[..., None, :]", ""),
    ("softmax", "no-max-shift", "(x - x.max(dim, keepdim=True).values)", "x"),
    ("masked-softmax", "masked-scores-zeroed", "-1e6", "0"),
    ("linear-layer", "gradients-averaged", "flat.sum(0)", "flat.mean(0)"),
    ("linear-layer", "dx-transposed", "dLdZ @ self.W", "dLdZ @ self.W.T"),
    ("window", "window-too-wide", "back < window", "back <= window"),
    ("window", "offset-ignored", "q_offset + np.arange", "np.arange"),
    ("window", "mask-of-numbers", "(back < window)", "(back < window) * 1"),
    ("lengths", "length-off-by-one", ">= np.array", "> np.array"),
    ("extended", "additive-zero-times-infinity", "-10000.0", "-np.inf"),
    ("target", "pad-id-ignored", "!= pad", "!= 0"),
    ("target", "padding-on-queries", "[:, None, None, :]", "[:, None, :, None]"),
    ("causal", "diagonal-left-out", "triu(1)", "triu()"),
    (
        "buffers",
        "whole-buffer-returned",
        "self.store[0, layer, :, :, :end], self.store[1, layer, :, :, :end]",
        "tuple(self.store[:, layer])",
    ),
    ("buffers", "overflow-accepted", 'raise ValueError("full")', "pass"),
    ("buffers", "reset-incomplete", "self.filled = [0] * len(self.filled)", "self.store *= 1"),
    (
        "joined",
        "newest-first",
        "[self.k, k], 1)\n        self.v = v if self.v is None else torch.cat([self.v, v]",
        "[k, self.k], 1)\n        self.v = v if self.v is None else torch.cat([v, self.v]",
    ),
]


def saved(name, folder, *edits, **keys):
    binding = BINDINGS[name] | keys
    code = binding["target"].partition(":")[0]
    write(folder / code, edited((FOLDER / code).read_text(), *edits))
    return write(folder / f"{name}.toml", tomlkit.dumps(binding))


@pytest.fixture(scope="module")
def judged(warm):
    """Gives the checks that go wrong for causes of their own, and the pitfalls named. Nothing is shrunk."""
    pools = {}

    def judge(binding):
        target = read_target(str(binding))
        family, draw = target.family, SeededChooser("tests")
        if family.name not in pools:
            pools[family.name] = stack.enter_context(ReferencePool(load_catalogue(family), warm))

        def search(check, attempt):
            for stratum in range(8 if check.id in ("formula", "large-scores") else 3):
                recipe = choose_recipe(draw, family.builder, runner.capabilities, check.inputs, stratum)
                attempt(family.builder.build(runner.capabilities, check.inputs, recipe))

        with open_session(target, warm=warm) as session:
            runner = session.runner(target.spec)
            outcomes = list(run_checks(runner, family.checks_for(target.spec, graded=False), search))
            named = [mutant.id for mutant in diagnose(runner, pools[family.name], outcomes)]
        return {o.check.id: o for o in outcomes if o.went_wrong and not o.blocked_by}, named

    with ExitStack() as stack:
        yield judge


@pytest.mark.parametrize("name", BINDINGS)
def test_right_code_passes(name, judged, tmp_path):
    wrong, _ = judged(saved(name, tmp_path))
    assert {check: each.status for check, each in wrong.items()} == dict.fromkeys(
        HAZARDS.get(name, []), "hazard"
    )


@pytest.mark.parametrize(("name", "fault", "find", "replace"), FAULTS, ids=[row[1] for row in FAULTS])
def test_each_fault_is_found_and_named(name, fault, find, replace, judged, tmp_path):
    binding = saved(name, tmp_path, (find, replace), dtypes=["float32"], checks={"hazards": "waived"})
    assert judged(binding)[1] == [fault]


@pytest.mark.parametrize(
    ("name", "edits", "keys", "check", "message"),
    [
        ("linear-unmapped", [("x @ self.weight.T", "(x @ self.weight.T).relu()")], {}, "affine", "for -x"),
        ("softmax-layer", [("shifted = Z -", "shifted = Z + 0 * Z -")], {}, "minus-infinity", "is nan"),
        ("extended", [], {"fill": -1e9}, "formula", "is -1e+04, and should be -inf"),
        ("buffers", [("return self.filled[layer]", "return 0")], {}, "formula", "length is 0, and should"),
    ],
)
def test_a_fault_with_no_name_is_found(name, edits, keys, check, message, judged, tmp_path):
    wrong, named = judged(saved(name, tmp_path, *edits, dtypes=["float32"], **keys))
    assert (list(wrong), named) == ([check], [])
    assert message in wrong[check].violation.message


def test_a_width_that_no_table_has_is_refused(judged, tmp_path):
    with pytest.raises(UsageError, match="odd_widths = true"):
        judged(saved("table", tmp_path, sizes={"D": 5}))


@pytest.mark.parametrize("base", [100.0, 1e4, 5e5])
def test_the_bound_admits_tables_in_float32(base):
    single, (length, width) = np.float32, (5000, 14)
    options = {"layout": "half", "base": base, "scale": 1.0}
    case = Case({"B": 1, "S": length, "D": width}, {}, options)
    truth = load_family("sinusoidal").formula.oracle(case, SINGLE)["table"]
    at, evens = np.arange(length, dtype=single)[:, None], np.arange(0, width, 2, dtype=single)
    for angles in (
        at / single(base) ** (evens / width),
        at * (1 / single(base) ** (evens / width)),
        at * np.exp(evens * single(-np.log(base) / width)),
        at * np.exp(-np.log(single(base)) * evens / width),
    ):
        assert angles.dtype == single
        assert truth.distance(np.hstack([np.sin(angles), np.cos(angles)])).max() < 1


def test_in_a_grade_a_faulty_part_earns_credit_and_an_echo_does_not(warm, tmp_path):
    parts = {"softmax-layer": 0.75, "extended": 0.75, "slide": 0}
    for name in parts:
        saved(name, tmp_path / "solution").rename(tmp_path / f"{name}.toml")
    folder = {"solution": "solution", "parts": [{"name": n, "binding": f"{n}.toml"} for n in parts]}
    write(tmp_path / "assignment.toml", tomlkit.dumps(folder))
    faults = [("self.dim = dim", "self.dim = -1"), ("-10000.0", "-np.inf"), ("past_k is not None", "False")]
    saved("slide", tmp_path / "work", *faults)
    with Grader(GradingSettings(load_assignment(tmp_path), "code"), warm) as grader:
        assert {part.name: part.score for part in grader.grade(tmp_path / "work").parts} == parts


def test_a_result_that_is_one_number_is_shown_and_replayed(warm, tmp_path):
    binding = saved("buffers", tmp_path, ("return self.filled[layer]", "return 0"))
    report = fuzzed(binding, warm, ("formula",), examples=3, save=tmp_path / "found")
    assert "cache, numpy" in report_page(report)
    [found] = (tmp_path / "found").glob("*.json")
    done = harness("replay", found)
    assert (done.returncode, "length is 0" in " ".join(done.stdout.split())) == (1, True), done.stdout
