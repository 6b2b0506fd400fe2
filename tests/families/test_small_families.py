"""sinusoidal, softmax, linear, mask and cache, on code that shares nothing with their references."""

import tomllib

import pytest
import tomlkit
from support import FIXTURES, edited, fuzzed, own_causes, statuses, write

from harness.base.errors import UsageError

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


def fuzz(name, folder, warm, *edits, **keys):
    binding = BINDINGS[name] | keys
    code = binding["target"].partition(":")[0]
    write(folder / code, edited((FOLDER / code).read_text(), *edits))
    return fuzzed(write(folder / "binding.toml", tomlkit.dumps(binding)), warm, examples=14)


@pytest.mark.parametrize("name", BINDINGS)
def test_right_code_passes(name, warm, tmp_path):
    report = fuzz(name, tmp_path, warm)
    assert report.passed, str(report)
    assert [check for check, status in statuses(report).items() if status == "hazard"] == HAZARDS.get(
        name, []
    )


@pytest.mark.parametrize(("name", "fault", "find", "replace"), FAULTS, ids=[row[1] for row in FAULTS])
def test_each_fault_is_found_and_named(name, fault, find, replace, warm, tmp_path):
    report = fuzz(name, tmp_path, warm, (find, replace), dtypes=["float32"], checks={"hazards": "waived"})
    assert (report.passed, [each.id for each in report.diagnosis]) == (False, [fault]), str(report)


def test_an_activation_is_found_without_a_parameter_map(warm, tmp_path):
    report = fuzz("linear-unmapped", tmp_path, warm, ("x @ self.weight.T", "(x @ self.weight.T).relu()"))
    assert [check.id for check in own_causes(report)] == ["affine"]


def test_a_softmax_that_turns_minus_infinity_into_nan_fails(warm, tmp_path):
    report = fuzz("softmax-layer", tmp_path, warm, ("shifted = Z -", "shifted = Z + 0 * Z -"))
    assert [check.id for check in own_causes(report)] == ["minus-infinity"]


def test_an_additive_mask_must_be_as_low_as_the_fill(warm, tmp_path):
    [failed] = own_causes(fuzz("extended", tmp_path, warm, fill=-1e9))
    assert "is -1e+04, and should be -inf" in failed.message


def test_a_wrong_length_is_reported_as_one_number(warm, tmp_path):
    report = fuzz("buffers", tmp_path, warm, ("return self.filled[layer]", "return 0"), dtypes=["float32"])
    assert "length is 0, and should be 1" in str(report)


def test_a_width_that_no_table_has_is_refused(warm, tmp_path):
    with pytest.raises(UsageError, match="odd_widths = true"):
        fuzz("table", tmp_path, warm, sizes={"D": 5})
