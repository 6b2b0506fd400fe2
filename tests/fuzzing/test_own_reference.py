"""`fuzz --reference`: the truth is the user's own code."""

import shutil

import pytest
from support import FIXTURES, edited, fuzzed, harness, own_causes, statuses, write

import harness as api
from harness.base.errors import UsageError

REFERENCES = FIXTURES / "references"
FEW = {"shapes", "deterministic", "formula", "score-shift", "future"}

SLOW = """
import numpy as np

def attend(q, k, v, is_causal=False):
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    seen = np.tri(*scores.shape[-2:], dtype=bool) | (not is_causal)
    weights = seen / (1 + np.exp(-scores))
    return weights @ v
"""
FAST = edited(SLOW, ("seen / (1 + np.exp(-scores))", "seen * (1 + np.tanh(scores / 2)) / 2"))
SOFTMAX = edited(
    SLOW,
    ("seen / (1 + np.exp(-scores))", "seen * np.exp(scores)\n    weights /= weights.sum(-1, keepdims=True)"),
)
BINDING = """
family = "sdpa"
target = "fast.py:attend"
reference = "slow.py:attend"
call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv", "causal"]
returns = ["context:B,H,T,Dv"]
"""


def bound(folder, fast=FAST, slow=SLOW, binding=BINDING):
    write(folder / "fast.py", fast)
    write(folder / "slow.py", slow)
    return write(folder / "binding.toml", binding)


def starting_with(source, line):
    return edited(source, ("    scores = q", f"    {line}\n    scores = q"))


def copied(folder, name, *edits):
    shutil.copytree(REFERENCES, folder, dirs_exist_ok=True)
    write(folder / "fast.py", edited((REFERENCES / "fast.py").read_text(), *edits))
    return folder / f"{name}.toml"


def test_a_fault_is_found_with_no_binding_and_replayed_until_it_is_fixed(tmp_path):
    bound(tmp_path, edited(FAST, ("** 0.5", "** 0.499")))
    done = harness("fuzz", "fast.py:attend", "--reference", "slow.py", "--examples", 1, cwd=tmp_path)
    assert done.returncode == 1, done.stderr
    assert "FAILED formula" in done.stdout
    (saved,) = (tmp_path / "counterexamples").glob("*-formula-*")
    assert not api.replay(saved).passed
    write(tmp_path / "fast.py", FAST)
    assert api.replay(saved).passed


def test_only_the_laws_that_the_reference_meets_are_run(tmp_path, warm):
    report = fuzzed(bound(tmp_path), warm, FEW, examples=4, max_length=70)
    found = statuses(report)
    assert report.passed and not report.laws_only
    assert (found["formula"], found["future"], found["real-sizes"]) == ("passed",) * 3
    assert found["score-shift"] == found["real-size-keys"] == "skipped"


@pytest.mark.parametrize(("slow", "is_named"), [(SOFTMAX, True), (SLOW, False)], ids=["softmax", "sigmoid"])
def test_a_pitfall_is_named_only_if_the_reference_is_the_formula(tmp_path, warm, slow, is_named):
    unscaled = edited(SOFTMAX, (" / q.shape[-1] ** 0.5", ""))
    report = fuzzed(bound(tmp_path, unscaled, slow), warm, {"formula"}, examples=6)
    assert not report.passed
    assert bool(report.diagnosis) == is_named


def test_one_unsampled_row_is_found_at_real_sizes(tmp_path, warm):
    wrong = edited(FAST, ("    return", "    weights[..., 555:556, :] *= 2\n    return"))
    report = fuzzed(bound(tmp_path, wrong), warm, {"shapes"}, examples=4, max_length=600)
    (failure,) = own_causes(report)
    assert (failure.id, failure.example.sizes["T"]) == ("real-sizes", 556)


@pytest.mark.parametrize(
    ("line", "both", "words"),
    [
        ("assert k.shape[2] > 1", True, "the reference raised AssertionError"),
        ("assert k.shape[2] <= 512", False, "at 513 the reference raises"),
        ("v = v * np.nan if k.shape[2] < 4 else v", False, "the reference is not finite"),
        ("q = np.sin(1e7 * q.astype(float) if q.itemsize == 8 else 1e7 * q)", True, "is ill-conditioned"),
    ],
)
def test_what_the_reference_cannot_answer_is_not_held_against_the_code(tmp_path, warm, line, both, words):
    binding = bound(tmp_path, starting_with(FAST, line) if both else FAST, starting_with(SLOW, line))
    report = fuzzed(
        binding, warm, {"shapes", "formula"}, examples=8, max_length=0 if "512" not in line else None
    )
    assert report.passed and not own_causes(report)
    assert words in " ".join(report.not_tested)


@pytest.mark.parametrize(
    ("slow", "binding", "words"),
    [
        (starting_with(SLOW, "1 / 0"), BINDING, "the reference raised ZeroDivisionError"),
        (starting_with(SLOW, "v = v * np.random.rand()"), BINDING, "each time"),
        (edited(SLOW, ("weights @ v", "(weights @ v).astype('float16')")), BINDING, "half precision"),
        ("import absent", BINDING, "The reference is at fault"),
        (SLOW, BINDING.replace("slow.py", "gone.py"), "The reference .* does not exist"),
        (SLOW, BINDING + "options = { casual = true }", "is not passed"),
        (SLOW, BINDING.replace('"causal"', '"slopes:R"'), "unknown axis `R`"),
        (
            SLOW,
            BINDING.replace('"causal"', '"slopes:H"').replace("reference =", "#"),
            "`slopes`, which is unknown",
        ),
    ],
    ids=["raises", "random", "coarse", "import", "absent", "option", "axis", "no reference"],
)
def test_an_unfit_reference_or_binding_ends_the_run(tmp_path, warm, slow, binding, words):
    with pytest.raises(UsageError, match=words):
        fuzzed(bound(tmp_path, FAST, slow, binding), warm, FEW)


def test_further_options_and_arrays_reach_a_right_kernel_in_bfloat16(warm):
    checks = {"formula", "gradients"}
    report = fuzzed(REFERENCES / "sigmoid.toml", warm, checks, examples=8, dtypes=["bfloat16"], max_length=70)
    assert not own_causes(report)
    assert statuses(report)["real-size-gradients"] == "passed"


def test_a_slight_fault_shows_in_bfloat16_at_real_widths(tmp_path, warm):
    binding = copied(tmp_path, "sigmoid", ("(gate * q.shape", "(1.1 * gate * q.shape"))
    report = fuzzed(binding, warm, {"shapes"}, examples=4, dtypes=["bfloat16"], max_length=70)
    assert statuses(report)["real-sizes"] == "failed"


def test_the_gradient_of_a_parameter_with_no_map_is_compared(tmp_path, warm):
    detached = ("self.gate(x)", "nn.functional.linear(x, self.gate.weight.detach(), self.gate.bias)")
    report = fuzzed(copied(tmp_path, "gated", detached), warm, {"formula", "gradients"}, examples=6)
    (failure,) = own_causes(report)
    assert "no gradient reaches `gate.weight`" in failure.message


def test_an_assignment_refuses_a_reference(tmp_path):
    write(tmp_path / "solution" / "fast.py", FAST)
    bound(tmp_path)
    parts = '[[parts]]\nname = "attention"\nbinding = "binding.toml"'
    assignment = write(tmp_path / "assignment.toml", f'solution = "solution"\n{parts}')
    with pytest.raises(UsageError, match="only `fuzz` takes"):
        api.grade(tmp_path / "solution", assignment=assignment)
