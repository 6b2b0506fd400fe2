"""Linear, local, hard, deformable and location-sensitive attention, entropy and rollout, on torch code."""

import re
import tomllib

import pytest
import tomlkit
from support import FIXTURES, ROOT, edited, fuzzed, own_causes, reported, write

from harness.base.errors import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings

FOLDER = FIXTURES / "families"
BINDINGS = tomllib.loads((FOLDER / "survey.toml").read_text())
HAZARDS = {
    "chunked-gla": {"strong-decay"},  # it divides by the decay
    "mean-entropy": {"half-precision"},  # their guards are 0 in float16
    "entropy-in-bits": {"half-precision"},
}
SOFTMAX_TWICE = ("Categorical(logits=logits)", "Categorical(logits=logits.softmax(-1))")
NAMED = [
    (
        "chunked-delta",
        "delta-from-chunk-start",
        "torch.linalg.solve_triangular(system, error, upper=False)",
        "error",
    ),
    ("chunked-delta", "heads-tiled", ".repeat_interleave(groups, 2)", ".repeat(1, 1, groups, 1)"),
    ("chunked-gla", "state-not-decayed-between-chunks", "last.exp().mT * state +", "state +"),
    ("chunked-gla", "keys-not-decayed-in-chunk", "(k_c * (last - total).exp()).mT", "k_c.mT"),
    ("running-sums", "normaliser-not-causal", 'nlhd->nlh", q, k.cumsum(1)', 'nhd->nlh", q, k.sum(1)'),
    ("quadratic", "read-before-write", ".triu(1)", ".triu(0)"),
    ("quadratic", "decay-clamped", "float().cumsum(-1)", "float().cumsum(-1).clamp(min=-20)"),
    ("fast-weights", "beta-on-value-only", "- rate * key @", "- key @"),
    ("local-p", "sigma-is-half-width", "(self.D / 2) ** 2", "self.D**2"),
    ("local-p", "position-from-padded-length", "lengths[:, None] * torch", "h_s.shape[1] * torch"),
    ("local-m", "window-too-narrow", "t + D + 1", "t + D"),
    ("glimpse", "never-samples", "distribution.sample()", "logits.argmax(-1)"),
    ("likeliest", "straight-through-lost", "hard - soft.detach() + soft", "hard"),
    ("gumbel", "probabilities-as-logits", "gumbel_softmax(logits,", "gumbel_softmax(logits.softmax(-1),"),
    ("multi-scale", "corners-misaligned", "align_corners=False", "align_corners=True"),
    ("multi-scale", "height-and-width-swapped", "height, breadth = ", "breadth, height = "),
    ("location-sensitive", "cumulative-swapped", "[previous, cumulative]", "[cumulative, previous]"),
    ("mean-entropy", "zero-weight-gives-nan", ".clamp(1e-8)", ""),
    ("entropy-in-bits", "wrong-base", "log2", "log"),
    ("rollout", "layers-reversed", "(joined / joined.sum(-1, keepdim=True)) @ result", "result @ joined / 2"),
]
UNNAMED = [
    ("gumbel", "gumbel-gradients", "tau=tau", "tau=1"),
    ("glimpse", "frequencies", "distribution.sample()", "(logits + torch.rand_like(logits)).argmax(-1)"),
    ("running-sums", "formula", "eps=1e-6", "eps=1e-2"),
    ("chunked-delta", "formula", "(k_c * total.exp()) @ state", "k_c @ state"),
    ("single-scale", "formula", "image.shape[3] - 1", "image.shape[3]"),
    ("rollout", "formula", "attentions:\n        joined", "attentions[-3:]:\n        joined"),
]


def saved(name, folder, *edits, **keys):
    binding = BINDINGS[name] | keys
    code = binding["target"].partition(":")[0]
    write(folder / code, edited((FOLDER / code).read_text(), *edits))
    return write(folder / f"{name}.toml", tomlkit.dumps(binding))


@pytest.mark.sweep(keep=6)
@pytest.mark.parametrize("name", BINDINGS)
def test_right_code_passes(name, warm, tmp_path):
    report = fuzzed(saved(name, tmp_path, checks={"float64": "waived"}), warm, examples=20)
    assert (report.passed, report.notes) == (True, []), str(report)
    assert {check.id for check in own_causes(report)} <= HAZARDS.get(name, set())


@pytest.mark.sweep(keep=5)
@pytest.mark.parametrize(("name", "fault", "find", "replace"), NAMED, ids=[row[1] for row in NAMED])
def test_each_fault_is_found_and_named(name, fault, find, replace, warm, tmp_path):
    report = fuzzed(saved(name, tmp_path, (find, replace), dtypes=["float32"]), warm, examples=20)
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (False, [fault])


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize(("name", "check", "find", "replace"), UNNAMED)
def test_a_fault_with_no_name_is_found(name, check, find, replace, warm, tmp_path):
    report = fuzzed(saved(name, tmp_path, (find, replace), dtypes=["float32"]), warm, examples=20)
    assert ([each.id for each in own_causes(report)], report.diagnosis) == ([check], [])
    assert "Two causes" not in own_causes(report)[0].message


@pytest.mark.parametrize("family", sorted({binding["family"] for binding in BINDINGS.values()}))
def test_the_binding_in_the_manual_is_one_that_is_tested(family):
    page = (ROOT / "docs" / "families" / f"{family}.md").read_text("utf-8")
    assert tomllib.loads(re.search(r"(?s)```toml\n(.*?)```", page)[1]) in BINDINGS.values()


@pytest.mark.parametrize(
    ("name", "keys", "advice"),
    [
        ("location-sensitive", {"sizes": {"K": 4}}, "Make it odd"),
        ("multi-scale", {"sizes": {"S": 7}}, "set Y and X"),
        ("local-m", {"options": {"half_width": 0}}, "a whole number from 1"),
    ],
)
def test_a_binding_that_the_definition_does_not_cover_is_refused(name, keys, advice, warm, tmp_path):
    with pytest.raises(UsageError, match=advice):
        fuzzed(saved(name, tmp_path, **keys), warm)


def test_in_a_grade_a_faulty_part_earns_credit_and_an_echo_does_not(warm, tmp_path):
    parts = {"glimpse": 0.75, "entropy-in-bits": 0.85, "rollout": 0, "local-m": 1}
    for name in parts:
        saved(name, tmp_path / "solution").rename(tmp_path / f"{name}.toml")
    folder = {"solution": "solution", "parts": [{"name": n, "binding": f"{n}.toml"} for n in parts]}
    write(tmp_path / "assignment.toml", tomlkit.dumps(folder))
    echo = ("    return result\n", "    return identity.expand_as(result)\n")
    saved("glimpse", tmp_path / "work", SOFTMAX_TWICE, ("log2", "log"), echo)
    with Grader(GradingSettings(load_assignment(tmp_path), "code"), warm) as grader:
        assert {part.name: part.score for part in grader.grade(tmp_path / "work").parts} == parts


def test_the_command_fails_numpy_code_that_forgets_its_state(tmp_path):
    code = """
import numpy as np

def attend(q, k, v, state):
    context = np.tril(q @ k.swapaxes(-1, -2)) @ v + q @ state
    return context / q.shape[-1] ** 0.5, k.swapaxes(-1, -2) @ v
"""
    binding = {
        "family": "linear_attention",
        "target": f"{write(tmp_path / 'mine.py', code)}:attend",
        "call": ["query:B,T,D", "keys:B,T,D", "values:B,T,Dv", "initial_state:B,D,Dv"],
        "returns": ["context:B,T,Dv", "final_state:B,D,Dv"],
    }
    done, report = reported("fuzz", write(tmp_path / "mine.toml", tomlkit.dumps(binding)), "--seed", 1)
    assert (done.returncode, [each["id"] for each in report["diagnosis"]]) == (1, ["state-holds-one-chunk"])
