"""Uneven windows, chunks, a prefix, documents and sparse blocks, on code that is not our reference."""

import numpy as np
import pytest
from support import FIXTURES, edited, fuzzed, statuses, write

from harness.properties.checks import values
from harness.properties.families import load_family
from harness.spec import Case

SOURCE = (FIXTURES / "masks" / "patterned.py").read_text()
CALLS = {
    "sdpa": """
target = "patterned.py:kernel"
call = ["query:B,H,T,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,Dv", "causal", MASKS]
returns = ["context:B,H,T,Dv"]
options = { align = "bottom_right" }
""",
    "mha": """
target = "patterned.py:Layer"
init = ["E", "H"]
sizes = { E = "H * D" }
call = ["query:B,T,E", "causal", MASKS]
returns = ["output:B,T,E"]
parameters = { Wq = "qkv.weight[:E]", Wk = "qkv.weight[E:2*E]", Wv = "qkv.weight[2*E:]", Wo = "out.weight" }
""",
    "decode": """
target = "patterned.py:decoder"
call = ["query:B,H,S,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,D", "past", MASKS]
returns = ["context:B,H,S,D", "past"]
""",
}
MASKS = {
    "sides": "sides=(window_left, window_right)",
    "chunk": "chunk=chunk",
    "prefix": "prefix=prefix",
    "sparse": "sparse=(sparse_block, local_blocks, global_tokens)",
    "documents": "ids=documents:B,S",
}
FAULTS = {
    "documents-of-another-row": ("documents", "if ids is not None:", "if (ids := ids[:1]) is not None:"),
    "documents-merged": ("documents", "if ids is not None:", "if (ids := ids > 0) is not None:"),
    "window-side-exclusive": ("sides", "j >= i - sides[0]", "j >= i - max(sides[0] - 1, 0)"),
    "chunk-as-window": ("chunk", "i - i % chunk) & (j < i - i % chunk +", "i - chunk + 1) & (j < i +"),
    "prefix-off-by-one": ("prefix", "j < prefix", "j <= prefix"),
    "global-tokens-one-way": ("sparse", "i.minimum(j) < count", "i < count"),
}


def bound(folder, family, masks, *edits):
    write(folder / "patterned.py", edited(SOURCE, *edits))
    call = CALLS[family].replace("MASKS", ", ".join(f'"{MASKS[name]}"' for name in masks))
    return write(folder / "patterned.toml", f'family = "{family}"{call}')


@pytest.mark.parametrize(
    ("options", "ids", "rows"),
    [
        ({"window_left": 1, "window_right": 2}, None, "11100 11110 01111 00111 00011"),
        ({"chunk": 2, "causal": True}, None, "10000 11000 00100 00110 00001"),
        ({"prefix": 3, "causal": True}, None, "11100 11100 11100 11110 11111"),
        ({"sparse_block": 2, "local_blocks": 0, "global_tokens": 1}, None, "11111 11000 10110 10110 10001"),
        ({}, [0, 0, 1, 2, 2], "11000 11000 00100 00011 00011"),
    ],
)
def test_each_mask_is_as_defined(options, ids, rows):
    arrays = {"documents": np.array([ids])} if ids else {}
    case = Case({"B": 1, "H": 1, "T": 5, "S": 5}, arrays, {"causal": False, **options})
    readable = load_family("sdpa").formula.readable(case)[0, 0].astype(int)
    assert " ".join("".join(map(str, row)) for row in readable) == rows


def test_documents_are_counted_from_zero_and_differ_by_row():
    family = load_family("sdpa")
    capabilities = family.references["numpy"].with_variants(["documents"]).capabilities
    cases = family.sample(values.formula, capabilities, 40)
    counted = [case.arrays["documents"] for case in cases if case.options["document_ids"] == "counted"]
    assert all(not ids[:, 0].any() and set(np.diff(ids).flat) <= {0, 1} for ids in counted)
    assert any((ids != ids[0]).any() for ids in counted)
    assert any((np.diff(case.arrays["documents"]) < 0).any() for case in cases)
    assert not any(map(family.formula.has_empty_row, cases))


@pytest.mark.parametrize("family", CALLS)
@pytest.mark.sweep(keep=1)
def test_right_code_with_every_mask_passes(family, warm, tmp_path):
    report = fuzzed(bound(tmp_path, family, MASKS), warm, examples=10)
    assert report.passed, str(report)
    assert {statuses(report)[check] for check in ("formula", "gradients", "half-precision")} == {"passed"}


@pytest.mark.parametrize("mask", MASKS)
@pytest.mark.sweep(keep=0)
def test_right_code_passes_at_real_sizes_in_half_precision(mask, warm, tmp_path):
    binding = bound(tmp_path, "sdpa", [mask])
    report = fuzzed(binding, warm, [], max_length=600, dtypes=["bfloat16"], examples=10)
    assert set(statuses(report).values()) == {"passed"}, str(report)


@pytest.mark.parametrize("family", CALLS)
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sweep(keep=1)
def test_each_fault_is_found_and_named(fault, family, warm, tmp_path):
    mask, *edit = FAULTS[fault]
    report = fuzzed(bound(tmp_path, family, [mask], edit), warm, ["formula"], examples=15)
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (False, [fault])
