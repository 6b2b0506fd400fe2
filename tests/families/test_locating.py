"""A report says which key, which parameter and which inputs, and options are drawn independently."""

from dataclasses import replace

import numpy as np
import pytest
from support import FIXTURES, edited, own_causes, statuses, write

from harness.calling.backends import PLAIN
from harness.calling.call_spec import capabilities_of
from harness.fuzzing.not_tested import never_drawn
from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target
from harness.fuzzing.window_convention import with_window_alone
from harness.properties.context import CheckContext
from harness.properties.inputs.large_cases import build_large
from harness.properties.locating.fitting import ParameterFit
from harness.properties.locating.readout import MaskReadout
from harness.spec import rounded
from harness.spec.large_case import LargeRecipe

SOURCE = (FIXTURES / "families" / "windowed.py").read_text()
OPTIONS = '"causal", "window"'
SEEN, LOGITS = "    logits = q.astype", "    logits = np.where"
WINDOW = "abs(ago) < window"


def bound(folder, *edits, passed=OPTIONS, dtype="float32"):
    write(folder / "windowed.py", edited(SOURCE, *edits))
    return write(
        folder / "windowed.toml",
        f"""family = "sdpa"
        target = "windowed.py:attend"
        call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,D", {passed}]
        returns = ["context:B,H,T,D"]
        backward = "backward"
        dtypes = ["{dtype}"]""",
    )


def checked(binding, server, *ids, **settings):
    """The blocks' mutants are not tried, which would take most of the time."""
    target = read_target(str(binding))
    groups = {name: getattr(target.family, name) for name in ("listed_checks", "large_checks")}
    kept = {name: tuple(check for check in checks if check.id in ids) for name, checks in groups.items()}
    target = replace(target, family=replace(target.family, **kept, shares_mutants=False))
    return fuzz_target(target, FuzzSettings(**{"seed": 0, "max_length": 330, **settings}), warm=server)


def before(line, new):
    return line, f"    {new}\n{line}"


def test_a_right_kernel_passes_the_readout(tmp_path, warm):
    binding = bound(tmp_path, passed=f'{OPTIONS}, "keep_mask:B,1,T,S"', dtype="float16")
    report = checked(binding, warm, "keys-read", "real-size-keys", examples=19, max_length=140)
    assert statuses(report) == {"keys-read": "passed", "real-size-keys": "passed"}


LOCATED = {
    "one key": (
        "real-size-keys",
        before(SEEN, "seen = seen & (np.arange(k.shape[2]) != 290)"),
        ["does not read key 290", "S = T = 291"],
    ),
    "scale": ("real-sizes", before(LOGITS, "logits = logits * 1.04"), ["scale that is 1.04 times"]),
    "cap": ("real-sizes", before(LOGITS, "logits = 9 * np.tanh(logits / 9)"), ["softcap of 9,"]),
    "window": (
        "real-sizes",
        (WINDOW, "abs(ago) < window + 3 * (k.shape[2] > 200)"),
        ["which it should not", "acts as with a window of", "window="],
    ),
    "backward mask": (
        "real-size-gradients",
        ("(ago >= 0)", "(ago >= -(backward and k.shape[2] > 200))"),
        ["In the backward pass, row 0 reads key 1,", "causal=True"],
    ),
    "one gradient": ("real-size-gradients", ("ds.mT @ q", "ds.mT @ q * 0.9"), ["keys is 0.9 times"]),
}


@pytest.mark.parametrize("name", LOCATED)
def test_a_fault_at_real_sizes_is_located(tmp_path, warm, name):
    check, edit, parts = LOCATED[name]
    [failure] = own_causes(checked(bound(tmp_path, edit, dtype="float16"), warm, check))
    assert [part for part in parts if part not in failure.message] == [], failure.message
    assert ("starts at" in failure.message) == (name in ("one key", "window", "backward mask"))


@pytest.mark.parametrize(
    ("keys", "times", "said"),
    [
        ([30_001], 0, "row 2 does not read key 30,001, which it should"),
        (range(8192, 8192 + 448), 0, "row 2 does not read keys 8,192 to 8,639, which it should"),
        ([39_999], 2, "row 2 reads key 39,999 twice"),
        ([], 0, "None"),
    ],
)
def test_one_key_among_40000_shows_in_bfloat16(tmp_path, keys, times, said):
    target = read_target(str(bound(tmp_path)))
    formula, capabilities = target.family.formula, capabilities_of(target.spec, PLAIN)
    sizes = {"B": 1, "Hkv": 1, "G": 1, "T": 4, "S": 40_000, "D": 16, "Dv": 16}
    options = {name: values[0] for name, values in capabilities.options.items()}
    counts = np.ones((4, 40_000))
    counts[2, list(keys)] = times
    weights = rounded(counts / counts.sum(-1, keepdims=True), "bfloat16")

    def run(case):
        return {"context": rounded(weights[case.rows] @ case.compact["values"].dense(), "bfloat16")}

    case = build_large(formula, capabilities, LargeRecipe(sizes, 0, "bfloat16", options))
    assert str(MaskReadout(formula, case, run).forward()) == said


def test_a_tile_skipped_under_a_sparse_mask_is_a_forward_fault(tmp_path, warm):
    visited = "(allowed[-1:, 12:24].any() | (np.arange(k.shape[2]) // 12 != 1))"
    binding = bound(tmp_path, ("return terms", f"return {visited} * terms"), passed='"allowed=keep_mask:T,S"')
    [failure] = own_causes(checked(binding, warm, "keys-read", examples=19))
    assert "does not read key" in failure.message


def test_wrong_gradients_of_wrong_outputs_are_reported_as_the_outputs(tmp_path, warm):
    """The forward pass is wrong only on an input that `gradients` alone draws."""
    target = read_target(str(bound(tmp_path, before(LOGITS, "logits = logits * (2 if len(q) > 7 else 1)"))))
    checks = {check.id: check for check in target.family.listed_checks}
    kept = checks["formula"].drawing(shapes=("ones",)), checks["gradients"].drawing(shapes=("batch",))
    target = replace(target, family=replace(target.family, listed_checks=kept, shares_mutants=False))
    report = fuzz_target(target, FuzzSettings(seed=0, examples=4, max_length=0), warm=warm)
    assert statuses(report) == {"formula": "failed", "gradients": "blocked"}


def test_a_window_that_needs_causality_fails(tmp_path, warm):
    report = checked(bound(tmp_path, ("if window:", "if window and causal:")), warm, "formula", examples=11)
    assert [pitfall.id for pitfall in report.diagnosis] == ["window-needs-causality"]


@pytest.mark.parametrize(
    ("edits", "passed", "why"),
    [
        ([], OPTIONS, ""),
        ([(WINDOW, "ago < window")], OPTIONS, "only the past"),
        ([(WINDOW, "(ago >= 0) & (ago < window)")], OPTIONS, "implies causality"),
        ([(WINDOW, "abs(ago) < (window if causal else window // 2 + 1)")], OPTIONS, "half of the window"),
        ([before(SEEN, "assert causal or not window")], OPTIONS, "refuses"),
        ([], '"causal", "window if causal else None"', "passes no window"),
    ],
)
def test_code_with_another_meaning_for_a_window_alone_is_spared_it(tmp_path, warm, edits, passed, why):
    target = read_target(str(bound(tmp_path, *edits, passed=passed)))
    with open_session(target, warm=warm) as session:
        runner, lines = with_window_alone(target.family, session.runner(target.spec), target.spec)
    assert runner.capabilities.demands.window_alone == (not why)
    assert [why in line for line in lines] == [True] * bool(why)


def test_combinations_that_were_never_drawn_are_listed():
    options = {"causal": (False, True), "window": (None, 2, 3), "scale": (None,)}
    pairs = [(False, None), (True, None), (True, 2)]
    drawn = [frozenset({"causal": causal, "window": window}.items()) for causal, window in pairs]
    assert [*never_drawn(options, drawn)] == ["window=3; causal=False with window=2 or 3 (never drawn)"]
    assert not [*never_drawn(options, [*drawn, frozenset({("causal", False), ("window", 3)})])]


@pytest.mark.parametrize(
    ("product", "status"),
    [
        ('(q @ k.mT).astype("f") / q.shape[3] ** 0.5', "hazard"),
        ('(q / q.shape[3] ** 0.5 @ k.mT).astype("f")', "passed"),
    ],
)
def test_products_past_float16_are_a_hazard_unless_scaled_first(tmp_path, warm, product, status):
    edit = 'q.astype("f") @ k.astype("f").mT / q.shape[3] ** 0.5', product
    report = checked(bound(tmp_path, edit, dtype="float16"), warm, "half-overflow", examples=11)
    assert statuses(report) == {"half-overflow": status}


def test_no_hint_narrows_the_binding_to_hide_a_crash(tmp_path, warm):
    binding = bound(tmp_path, before(SEEN, "np.zeros(40)[k.shape[2]]"))
    [failure] = own_causes(checked(binding, warm, "tile-edges", examples=4))
    assert (failure.status, "binding" in failure.hint) == ("crashed", False)


def test_a_grade_has_no_readout(tmp_path):
    target = read_target(str(bound(tmp_path)))
    ids = [{check.id for check in target.family.checks_for(target.spec, graded)} for graded in (False, True)]
    assert ids[0] - ids[1] == {"keys-read"}


def test_a_condition_of_the_shrunk_case_alone_is_not_reported(tmp_path, warm):
    """One causal query reads one key, where any scale is right."""
    binding = bound(tmp_path, before(LOGITS, "logits = logits * 1.04"), passed='"causal", "None"')
    [failure] = own_causes(checked(binding, warm, "formula"))
    assert failure.example.sizes["T"] == 1 and "only with" not in failure.message, failure.message


def test_an_option_that_the_code_is_passed_is_not_taken_for_a_forgotten_one(tmp_path, warm):
    binding = bound(tmp_path, (WINDOW, "abs(ago) < window + 1"), passed='"False", "window"')
    write(binding, binding.read_text() + "\noptions = { window = 2 }")
    report = checked(binding, warm, "formula")
    assert "Two causes" not in own_causes(report)[0].message
    assert "window other than 2 (the binding fixes it)" in report.not_tested


def test_an_option_that_should_be_off_is_not_spelt_as_null(tmp_path, warm):
    binding = bound(tmp_path, passed='"False", "None"')
    write(binding, binding.read_text() + "\noptions = { window = 2 }")
    assert "binding should not set `window`" in own_causes(checked(binding, warm, "formula"))[0].message


def test_a_faint_cap_is_not_taken_for_a_factor(tmp_path, warm):
    target = read_target(str(bound(tmp_path, before(LOGITS, "logits = 50 * np.tanh(logits / 50)"))))
    with open_session(target, warm=warm) as session:
        runner = session.runner(session.spec())
        sizes = {"B": 1, "Hkv": 1, "G": 1, "T": 34, "S": 297, "D": 16, "Dv": 16}
        said = set()
        for seed in range(8):
            recipe = LargeRecipe(sizes, seed, "float32", {"causal": False}, regime="rising")
            case = build_large(runner.formula, runner.capabilities, recipe)
            seen = runner.subject.run(case).results
            coarse = replace(case, dtype="bfloat16")
            said.add(ParameterFit(CheckContext(runner), coarse, "context", seen).explanation())
    assert any("softcap of 50" in each for each in said) and not any("times what" in each for each in said), (
        said
    )
