import numpy as np
import pytest
from support import FIXTURES, edited, fuzzed, statuses, write

from harness import UsageError
from harness.calling.encodings.beams import BeamSearch
from harness.properties.families import load_family
from harness.spec import Case

DECODER = (FIXTURES / "serving" / "decoder.py").read_text()
HEADS = '"query:B,H,S,D", "keys:B,H,S,D", "values:B,H,S,D"'
STEP = f"""
family = "decode"
target = "decoder.py:step"
call = [{HEADS}, "keep_mask:B,L", "past", "window"]
returns = ["context:B,H,S,D", "past"]
reorder = {{ method = "follow", call = ["past", "beam_idx"], returns = ["past"] }}
options = {{ rope = "half" }}
"""
RING = f"""
family = "decode"
target = "decoder.py:Ring"
init = ["window"]
call = [{HEADS}]
returns = ["context:B,H,S,D"]
options = {{ window = [3, 2, 5] }}
"""
COUNTED, HIDDEN = "(keep.cumsum(1) - 1).clip(0)[:, -count:]", "allowed & keep[:, None, None, -k.shape[2] :]"
FAULTS = {
    "positions-count-padding": (COUNTED, f"np.arange(total)[None, -count:] if past else {COUNTED}"),
    "padding-read-in-steps": (HIDDEN, f"allowed if past else {HIDDEN}"),
    "left-padding-read": (HIDDEN, "allowed"),
    "mask-not-evicted": ("None, -k.shape[2] :]", "None, : k.shape[2]]"),
    "half-the-cache-reordered": ("rows[parents] for", 'rows[parents] if name == "k" else rows for'),
    "beam-order-inverted": ("rows[parents] for", 'rows[parents.argsort(kind="stable")] for'),
}


def bound(folder, binding, *edits):
    write(folder / "decoder.py", edited(DECODER, *edits))
    return write(folder / "decoder.toml", binding)


def test_a_decoder_that_gives_nan_at_its_padding_passes(warm, tmp_path):
    report = fuzzed(bound(tmp_path, STEP), warm, examples=6, max_length=130)
    assert report.passed, str(report)
    checks = ("schedule", "formula", "beams", "real-sizes", "real-size-keys")
    assert {statuses(report)[check] for check in checks} == {"passed"}


def test_positions_that_are_passed_count_real_tokens(warm, tmp_path):
    binding = bound(
        tmp_path,
        edited(STEP, ('"window"]', '"window", "positions:B,S"]')),
        ("past, window):", "past, window, given):"),
        ("    q, k = turned", "    assert (given == positions).all()\n    q, k = turned"),
    )
    assert fuzzed(binding, warm, ["formula", "beams"], examples=10).passed


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("fault", FAULTS)
def test_each_pitfall_is_named(fault, warm, tmp_path):
    report = fuzzed(bound(tmp_path, STEP, FAULTS[fault]), warm, ["formula", "beams"], examples=20)
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (False, [fault])


def test_a_buffer_that_shifts_one_token_early_is_named(warm, tmp_path):
    report = fuzzed(bound(tmp_path, RING), warm, ["formula", "beams"], examples=10)
    assert statuses(report) == {"formula": "passed"}
    early = bound(tmp_path, RING, ("count >= self.window:", "count + 1 >= self.window:"))
    report = fuzzed(early, warm, ["formula"], examples=10)
    assert [pitfall.id for pitfall in report.diagnosis] == ["cache-rolls-early"]


def test_beams_that_share_a_past_are_repeated_and_others_dropped():
    signature, x = load_family("decode").formula.signature, np.array([[1.0, 2], [1, 3], [4, 5]])[..., None]
    sizes = signature.with_products(dict.fromkeys(signature.roles, 1) | {"B": 3, "S": 2})
    search = BeamSearch(signature, Case(sizes, {"x": x, "chunk_starts": np.ones(2, bool)}))
    first, second = (search.case_at(call).arrays["x"][:, call, 0] for call in range(2))
    assert sorted(zip(first[search.parents[0]], second, strict=True)) == [(1, 2), (1, 3), (4, 5)]
    assert sum(first < 0) == 1


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (("keep_mask:B,L", "lengths:B"), "keep_mask:B,L"),
        (("keep_mask:B,L", "keep_mask:B,S,L"), "does not suit a cache"),
        (("context:B,H,S,D", "context:B,H,L,D"), "should have S"),
        (('"past", "beam_idx"', '"past"'), "it passes `beam_idx`"),
    ],
)
def test_a_wrong_binding_is_explained(edit, message, warm, tmp_path):
    with pytest.raises(UsageError, match=message):
        fuzzed(bound(tmp_path, edited(STEP, edit)), warm)
