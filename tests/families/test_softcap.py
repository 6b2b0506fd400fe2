import numpy as np
import pytest
from support import FIXTURES, edited, fuzzed, statuses, write

from harness import UsageError
from harness.properties.families import load_family
from harness.spec import Case
from harness.spec.precision import SINGLE

CAPPED = (FIXTURES / "families" / "capped.py").read_text()
BINDINGS = {
    "sdpa": """
target = "capped.py:kernel"
call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv", "keep_mask:B,S", "causal", "softcap"]
returns = ["context:B,H,T,Dv"]
""",
    "mha": """
target = "capped.py:Layer"
init = { width = "E", heads = "H", cap = "softcap" }
sizes = { E = "H * D" }
options = { softcap = [3.0, 50.0] }
call = ["query:B,T,E", "keep_mask:B,T"]
returns = ["output:B,T,E"]
parameters = { Wq = "qkv.weight[:E]", Wk = "qkv.weight[E:2*E]", Wv = "qkv.weight[2*E:]", Wo = "out.weight" }
""",
    "decode": """
target = "capped.py:decoder"
call = ["query:B,H,S,D", "keys:B,H,S,D", "values:B,H,S,D", "past", "visible", "softcap"]
returns = ["context:B,H,S,D", "past"]
""",
}
SCALED = "limited(logits / q.shape[-1] ** 0.5, cap)"
MASKED = "logits.masked_fill(~visible, -torch.inf)"
FAULTS = {
    "softcap-before-scale": [(SCALED, "limited(logits, cap) / q.shape[-1] ** 0.5")],
    "softcap-after-mask": [(SCALED, "logits / q.shape[-1] ** 0.5"), (MASKED, f"limited({MASKED}, cap)")],
}


def bound(folder, family, *edits):
    write(folder / "capped.py", edited(CAPPED, *edits))
    return write(folder / "capped.toml", f'family = "{family}"{BINDINGS[family]}')


def test_the_cap_comes_after_the_scale_and_before_the_bias():
    arrays = {
        "query": np.full((1, 1, 1, 1), 8.0),
        "keys": np.ones((1, 1, 1, 1)),
        "bias": np.ones((1, 1, 1, 1)),
    }
    sizes = dict.fromkeys(("B", "H", "Hkv", "G", "T", "S", "D", "Dv"), 1)
    case = Case(sizes, arrays | {"values": arrays["keys"]}, {"scale": 0.5, "causal": False})
    for cap, expected in ((2.0, 2 * np.tanh(2) + 1), (0, 5), (None, 5)):
        scores = load_family("sdpa").formula.oracle(case.with_options(softcap=cap), SINGLE)["scores"]
        assert scores.value.item() == pytest.approx(expected)


@pytest.mark.parametrize("family", BINDINGS)
@pytest.mark.sweep(keep=1)
def test_right_capped_code_passes(family, warm, tmp_path):
    report = fuzzed(bound(tmp_path, family), warm, examples=20)
    assert report.passed, str(report)
    assert {statuses(report)[check] for check in ("formula", "gradients", "half-precision")} == {"passed"}


@pytest.mark.parametrize(("values", "status"), [("[0, 2.0]", "passed"), ("2.0", "skipped")])
def test_a_shift_of_the_scores_is_tried_only_with_the_cap_off(values, status, warm, tmp_path):
    binding = bound(tmp_path, "sdpa", ("cap is None", "not cap"))
    write(binding, f"{binding.read_text()}options = {{ softcap = {values} }}")
    assert statuses(fuzzed(binding, warm, ["score-shift"])) == {"score-shift": status}


@pytest.mark.parametrize("family", BINDINGS)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sweep(keep=2)
def test_each_pitfall_is_found_and_named(fault, family, warm, tmp_path):
    report = fuzzed(bound(tmp_path, family, *FAULTS[fault]), warm, ["formula", "gradients"], examples=20)
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (False, [fault])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_code_that_ignores_the_cap_fails(dtype, warm, tmp_path):
    binding = bound(tmp_path, "sdpa", ("cap is None", "True"))
    assert statuses(fuzzed(binding, warm, ["formula"], dtypes=[dtype])) == {"formula": "failed"}


def test_a_cap_that_only_init_names_is_explained(warm, tmp_path):
    binding = bound(tmp_path, "mha")
    write(binding, edited(binding.read_text(), ("options = { softcap = [3.0, 50.0] }", "")))
    with pytest.raises(UsageError, match="`softcap` in `init` went in as text"):
        fuzzed(binding, warm)
