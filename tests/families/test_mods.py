"""A user's FlexAttention `mask_mod` and `score_mod` as the specification."""

import runpy
import shutil

import numpy as np
import pytest
from support import FIXTURES, edited, fuzzed, harness, statuses, write

from harness import UsageError
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.students_copy import students_copy
from harness.spec.mod_bounds import bounded
from harness.spec.precision import SINGLE

FOLDER = FIXTURES / "masks"
BINDING = """
family = "sdpa"
target = "patterned.py:with_mods"
call = ["query:B,H,T,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,Dv", "mask_mod", "score_mod"]
returns = ["context:B,H,T,Dv"]
"""


def bound(folder, *edits, mask="dilated", score="capped_alibi"):
    shutil.copy(FOLDER / "mods.py", folder)
    write(folder / "patterned.py", edited((FOLDER / "patterned.py").read_text(), *edits))
    return write(folder / "mods.toml", f'{BINDING}mask_mod = "mods.py:{mask}"\nscore_mod = "mods.py:{score}"')


@pytest.fixture(scope="module")
def functions():
    return runpy.run_path(str(FOLDER / "mods.py"))


def traced(function, key):
    from harness.calling.backends.torch_tracing import traced

    return traced(function, key)


@pytest.mark.parametrize("name", ["capped_alibi", "masking", "bucketed"])
def test_the_steps_of_a_score_mod_give_its_values_and_its_slopes(name, functions):
    import torch

    indices = np.ix_(*map(np.arange, (2, 3, 9, 9)))
    scores = torch.randn(2, 3, 9, 9, dtype=torch.float64, generator=torch.manual_seed(0), requires_grad=True)
    due = functions[name](scores, *map(torch.tensor, indices))
    due.sum().backward()
    got = bounded(traced(functions[name], "score_mod"), scores.detach().numpy(), indices, SINGLE)
    np.testing.assert_allclose(got.value, due.detach(), atol=1e-6)
    np.testing.assert_allclose(got.slope, scores.grad, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "key", "message"),
    [
        ("branching", "mask_mod", "Use torch.where"),
        ("noisy", "score_mod", "no noise"),
        ("causal", "score_mod", "positional arguments"),
    ],
)
def test_a_function_that_cannot_be_followed_is_refused(name, key, message, functions):
    with pytest.raises((TypeError, ValueError), match=message):
        traced(functions[name], key)


@pytest.mark.parametrize(
    ("mask", "score"), [("dilated", "capped_alibi"), ("strictly_causal", "bucketed"), ("causal", "masking")]
)
@pytest.mark.sweep(keep=0)
def test_right_code_passes_in_half_precision_and_at_real_sizes(mask, score, warm, tmp_path):
    binding = bound(tmp_path, mask=mask, score=score)
    report = fuzzed(binding, warm, examples=10, max_length=300, dtypes=["bfloat16", "float32"])
    assert report.passed, str(report)
    assert {statuses(report)[check] for check in ("real-sizes", "real-size-gradients")} == {"passed"}


def test_the_command_names_a_fault_by_the_users_own_functions(tmp_path):
    swapped = ("score_mod(logits, *at)", "score_mod(logits, at[0], 0 * at[1], *at[2:])")
    done = harness("fuzz", bound(tmp_path, swapped), "--examples", 4, "--seed", 0, cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert "score-mod-of-one-head" in done.stdout


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"mask": "by_segment"}, "keep the sizes within"),
        ({"score": "logarithm"}, "It must be finite"),
        ({"mask": "absent"}, "there is no function `absent`"),
    ],
)
@pytest.mark.sweep(keep=0)
def test_a_function_that_fails_is_the_bindings_mistake(names, message, warm, tmp_path):
    with pytest.raises(UsageError, match=message):
        fuzzed(bound(tmp_path, **names), warm, ["formula"])


SOLUTION = """
import numpy as np

def attend(q, k, v, ids):
    i, j = np.indices((q.shape[2], k.shape[2]))
    keep = (ids[:, None, :, None] == ids[:, None, None]) & (j <= i)
    scores = np.where(keep, 2 * q @ k.mT / q.shape[-1] ** 0.5, -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True) @ v
"""
PART = """
family = "sdpa"
target = "solution/packed.py:attend"
call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv", "documents:B,S"]
returns = ["context:B,H,T,Dv"]
score_mod = "mods.py:masking"
"""


@pytest.mark.sweep(keep=0)
def test_an_assignments_copy_for_students_grades_by_the_steps(warm, tmp_path):
    home, parts = tmp_path / "hw", '[[parts]]\nname = "attend"\nbinding = "attend.toml"'
    write(home / "assignment.toml", f'title = "Packing"\nsolution = "solution"\n{parts}')
    write(home / "attend.toml", PART)
    write(home / "solution" / "packed.py", SOLUTION)
    shutil.copy(FOLDER / "mods.py", home)
    for name, text in students_copy(load_assignment(home)).items():
        write(tmp_path / "copy" / name, text if isinstance(text, str) else text.decode())
    write(tmp_path / "wrong" / "packed.py", edited(SOLUTION, ("    i, j =", "    ids = ids[:1]\n    i, j =")))
    with Grader(GradingSettings(load_assignment(tmp_path / "copy"), "code"), warm) as grader:
        right, wrong = grader.grade(home / "solution"), grader.grade(tmp_path / "wrong")
    assert right.passed, str(right)
    assert [pitfall.id for pitfall in wrong.diagnosis] == ["documents-of-another-row"]
