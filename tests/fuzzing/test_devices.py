"""What kernels do: compile, refuse, round to TF32, kill their context, read stale memory, race."""

import shutil

import pytest
from support import FIXTURES, fuzzed, harness, own_causes, statuses, write

import harness as api

BINDING = """
family = "sdpa"
target = "{}"
call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv"]
returns = ["context:B,H,T,Dv"]
"""
DTYPES = ["float32", "float64", "float16"]
IN_TORCH = """
import torch
from torch import empty_like

def allocate(like: torch.Tensor):
    return torch.empty(like.shape)

class Kernel(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        assert torch.jit.script(allocate)(x).shape == x.shape
        return x.new_empty(x.shape).copy_(x)

    @staticmethod
    def backward(context, gradient):
        return empty_like(gradient) * 0 + gradient

def attend(q, k, v):
    return Kernel.apply(torch.nn.functional.scaled_dot_product_attention(q, k, v))
"""


@pytest.fixture
def bound(tmp_path):
    shutil.copy(FIXTURES / "families" / "on_devices.py", tmp_path)
    return lambda name, more="": write(
        tmp_path / "kernel.toml", BINDING.format(f"on_devices.py:{name}") + more
    )


def test_a_first_call_may_take_longer_than_the_timeout(bound, warm):
    assert fuzzed(bound("starts_slowly"), warm, ["shapes"], examples=2, timeout=0.3).passed


def test_a_hang_is_waited_out_once(bound, warm):
    [failure] = own_causes(fuzzed(bound("hangs"), warm, ["shapes", "formula"], timeout=0.1))
    assert (failure.status, "limit of 0.1 s" in failure.message) == ("timeout", True)


def test_a_timeout_must_be_a_time(bound):
    for value in ("0", "nan", "inf"):
        done = harness("fuzz", bound("attend"), "--timeout", value)
        assert (done.returncode, "timeout" in done.stderr) == (2, True)


def test_code_that_recompiles_gets_few_shapes(bound, warm, tmp_path):
    report = fuzzed(bound("recompiles"), warm, ["shapes", "formula", "permutation", "non-contiguous"])
    assert report.passed
    assert int((tmp_path / "compiled.txt").read_text()) < 20 < sum(check.trials for check in report.checks)
    assert "as if it compiled" in report.notes[0]


@pytest.mark.parametrize(
    ("name", "left_out"),
    [
        (
            "choosy",
            ["float32, float64", "unequal D and Dv", "D other than 16, 64", "S that is no multiple of 16"],
        ),
        ("narrow", ["D above 32"]),
        ("attend", []),
    ],
)
def test_what_the_code_refuses_is_not_tested(bound, warm, name, left_out):
    report = fuzzed(bound(name), warm, ["shapes", "formula", "float64"], examples=12, dtypes=DTYPES)
    assert (report.passed, statuses(report)["formula"], own_causes(report)) == (True, "passed", [])
    assert [line.partition(" (")[0] for line in report.not_tested if "refuses" in line] == left_out


@pytest.mark.parametrize(
    ("name", "more", "status"),
    [
        ("choosy_and_wrong", "", "failed"),
        ("does_not_broadcast", "", "crashed"),
        ("finds_its_own_nan", "", "hazard"),
        ("narrow", "sizes = { D = [16, 64] }", "crashed"),
    ],
)
def test_a_bug_is_no_refusal(bound, warm, name, more, status):
    report = fuzzed(bound(name, more), warm, ["formula", "half-precision"], examples=12, dtypes=DTYPES)
    assert own_causes(report)[0].status == status


@pytest.mark.parametrize(
    ("name", "passed", "noted"),
    [
        ("tf32", True, True),
        ("tf32_and_wrong", False, True),
        ("seven_bits", False, False),
        ("slightly_wrong", False, False),
    ],
)
def test_tf32_is_right_code_with_a_note(bound, warm, name, passed, noted):
    report = fuzzed(bound(name), warm, ["formula", "permutation"], examples=12, max_length=200 * passed)
    assert (report.passed, any("TF32" in note for note in report.notes)) == (passed, noted)


def test_after_a_device_fault_the_run_goes_on_in_a_new_process(bound, warm, tmp_path):
    checks = ["float64", "half-precision"]
    report = fuzzed(bound("kills_the_context"), warm, checks, examples=5, dtypes=DTYPES, save=tmp_path)
    assert statuses(report) == {"float64": "crashed", "half-precision": "passed"}
    assert "device fault (CUDA error: an illegal memory access" in report.checks[0].message
    assert not api.replay(report.checks[0].saved).passed


def test_a_device_fault_before_the_checks_is_not_lost(bound, warm):
    report = fuzzed(bound("faults_at_a_width_that_no_check_draws"), warm, ["shapes"], examples=2)
    assert (report.passed, "D=256" in report.checks[0].message) == (False, True)


@pytest.mark.parametrize(("name", "passed"), [("writes_its_buffer", True), ("reads_its_buffer", False)])
def test_memory_that_nobody_wrote_holds_nan(bound, warm, name, passed):
    report = fuzzed(bound(name), warm, ["formula"], examples=3)
    assert (report.passed, any("`empty` gave it" in note for note in report.notes)) == (passed, not passed)


def test_it_does_in_a_backward_pass_in_torch_too(tmp_path, warm):
    write(tmp_path / "kernel.py", IN_TORCH)
    binding = write(tmp_path / "kernel.toml", BINDING.format("kernel.py:attend"))
    report = fuzzed(binding, warm, ["formula", "gradients"], examples=3)
    assert statuses(report) == {"formula": "passed", "gradients": "failed"}
    assert "`empty_like`" in report.notes[0]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["sums_in_any_order", "races"])
def test_runs_may_differ_by_rounding_and_no_more(bound, warm, tmp_path, name, dtype):
    settings = {"examples": 10, "dtypes": [dtype], "max_length": 100, "save": tmp_path}
    report = fuzzed(bound(name), warm, ["deterministic"], **settings)
    if name == "races":
        [failure] = own_causes(report)
        assert (failure.id, "barrier" in failure.hint) == ("deterministic", True)
        assert not api.replay(failure.saved).passed
    else:
        assert (report.passed, "differ between runs" in report.notes[0]) == (True, True)
