import numpy as np
import pytest
from support import FIXTURES, edited, fuzzed, own_causes, reported, statuses, write

from harness import UsageError
from harness.calling.encodings.kv_cache import CacheLayout
from harness.calling.encodings.packing import boundaries, pack, unpack
from harness.calling.flash_convention import flash_convention
from harness.spec import Case

SOURCES = {name: (FIXTURES / "serving" / f"{name}.py").read_text() for name in ("flash", "batched")}
PLAIN, VARLEN, KVCACHE = (f"flash:flash_attn_{name}" for name in ("func", "varlen_func", "with_kvcache"))
PAGED, PACKED = "batched:paged", "batched:varlen"
OWN_CHECKS = ["formula", "cache-update", "stale-slots", "more-queries"]
ZEROED = "v = np.where((slots < lengths[:, 0])[..., None, None], v, 0)"
FAULTS = {
    "cache-not-updated": (KVCACHE, "    page, rows =", "    k_cache = k_cache.clone()\n    page, rows ="),
    "stale-values-read": (PAGED, ZEROED, "pass"),
    "sequences-read-each-other": (PACKED, "mine[:, None] == theirs", "mine[:, None] + theirs > 0"),
    "later-pages-misplaced": (PAGED, "x[block_table]", "x[block_table[:, :1] + 0 * block_table]"),
    "stale-keys-read": (
        PAGED,
        "np.where(allowed[:, None], logits,",
        "logits + np.where(allowed[:, None], 0,",
    ),
    "block-table-ignored": (PAGED, "x[block_table]", "x[: block_table.size]"),
    "pages-sorted": (PAGED, "x[block_table]", "x[np.sort(block_table)]"),
    "one-length-for-all-rows": (
        PAGED,
        "cache_seqlens[:, None, None]",
        "cache_seqlens.max()[None, None, None]",
    ),
    "cache-length-off-by-one": (PAGED, "cache_seqlens[:, None, None]", "cache_seqlens[:, None, None] + 1"),
    "causal-offset-from-capacity": (
        PAGED,
        "last = lengths - 1 - np.arange(q.shape[1])[::-1, None] * causal",
        "last = np.minimum(lengths, len(slots) - np.arange(q.shape[1])[::-1, None] * causal) - 1",
    ),
    "keys-cut-by-query-offsets": (VARLEN, "cu_seqlens_k[b : b + 2]", "cu_seqlens_q[b : b + 2]"),
    "boundary-off-by-one": (
        VARLEN,
        "k[first:last], v[first:last]",
        "k[first : last + 1], v[first : last + 1]",
    ),
    "causal-offset-from-longest": (
        PACKED,
        "cu_seqlens_k[mine] - cu_seqlens_q[mine]",
        "(cu_seqlens_k - cu_seqlens_q)[mine - 1] + max(np.diff(cu_seqlens_k)) - max(np.diff(cu_seqlens_q))",
    ),
    "cache-batch-idx-ignored": (KVCACHE, "b if cache_batch_idx is None else int(cache_batch_idx[b])", "b"),
    "cache-leftpad-ignored": (KVCACHE, "0 if cache_leftpad is None else int(cache_leftpad[b])", "0"),
    "new-keys-not-read": (KVCACHE, "int(cache_leftpad[b]), end)", "int(cache_leftpad[b]), past)"),
    "appended-at-wrong-slot": (KVCACHE, "torch.arange(past, end)", "torch.arange(past, end) - min(past, 1)"),
    "rotary-interleaved-ignored": (
        KVCACHE,
        "    half, cos, sin =",
        "    interleaved = False\n    half, cos, sin =",
    ),
    "rotary-restarts-in-cache": (
        KVCACHE,
        "    half, cos, sin =",
        "    at = at - at[0]\n    half, cos, sin =",
    ),
    "query-positions-in-cache": (KVCACHE, "(causal or window_size != (-1, -1))", "1"),
    "keys-cached-unrotated": (
        KVCACHE,
        "v_cache[held], *how))\n",
        "v_cache[held], *how))\n        if k is not None:\n            k_cache[where(b, new)] = k[b]\n",
    ),
}
HEAD_MAJOR = """
family = "sdpa"
target = "batched.py:head_major"
call = ["query:B,T,H,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,Dv", "cache_seqlens", "block_table"]
returns = ["context:B,T,H,Dv"]
options = { kv_cache = "ragged paged", page_size = [2, 5] }
"""
LAYER = """
family = "mha"
target = "batched.py:layer"
call = ["query:1,B*T,E", "cu_seqlens", "Wq:HD,E", "Wk:HD,E", "Wv:HD,E", "Wo:E,HD", "H"]
returns = ["output:1,B*T,E"]
options = { packed = "together", causal = true }
"""


def unbound(folder, target, *edits):
    name, function = target.split(":")
    return f"{write(folder / f'{name}.py', edited(SOURCES[name], *edits))}:{function}"


def bound(folder, binding, *edits):
    unbound(folder, PAGED, *edits)
    return write(folder / "binding.toml", binding)


def named(report):
    return [pitfall.id for pitfall in report.diagnosis]


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("target", [KVCACHE, VARLEN, PLAIN])
def test_flash_attentions_functions_need_no_binding(target, warm, tmp_path):
    report = fuzzed(unbound(tmp_path, target), warm, family="sdpa", examples=5, max_length=130)
    assert report.passed, str(report)
    assert not {"hazard"} & set(statuses(report).values())
    assert {statuses(report)[check] for check in ("formula", "more-queries", "real-sizes")} == {"passed"}


def test_the_command_fails_a_kernel_that_reads_stale_values(tmp_path):
    options = ("--family", "sdpa", "--seed", 1, "--examples", 6, "--max-length", 0)
    done, report = reported("fuzz", unbound(tmp_path, PAGED, (ZEROED, "pass")), *options, cwd=tmp_path)
    assert done.returncode == 1
    assert [check["id"] for check in report["checks"] if check["status"] == "failed"] == ["stale-slots"]
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["stale-values-read"]


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize("fault", FAULTS)
def test_each_pitfall_is_named(fault, warm, tmp_path):
    target, *edit = FAULTS[fault]
    report = fuzzed(unbound(tmp_path, target, edit), warm, OWN_CHECKS, family="sdpa")
    assert (report.passed, named(report)) == (False, [fault]), str(report)


def test_queries_before_the_first_key_must_give_zeros(warm, tmp_path):
    code = unbound(tmp_path, PACKED, (".clip(1e-30)", ""))
    report = fuzzed(code, warm, OWN_CHECKS, family="sdpa", examples=10)
    assert statuses(report) == {"formula": "passed", "more-queries": "failed"}


@pytest.mark.sweep(keep=1)
@pytest.mark.parametrize(
    ("binding", "edit"),
    [(HEAD_MAJOR, FAULTS["block-table-ignored"][1:]), (LAYER, ("mine[:, None] ==", "mine[:, None] >="))],
    ids=["pages", "packed"],
)
def test_a_binding_can_declare_pages_or_packing(binding, edit, warm, tmp_path):
    assert fuzzed(bound(tmp_path, binding), warm, OWN_CHECKS, examples=10).passed
    report = fuzzed(bound(tmp_path, binding, edit), warm, ["formula"], examples=10)
    assert named(report) == ["block-table-ignored" if binding is HEAD_MAJOR else "sequences-read-each-other"]


@pytest.mark.parametrize(
    ("binding", "edit", "message"),
    [
        (LAYER, ('packed = "together", ', ""), 'Add `packed = "together"`'),
        (LAYER, ("query:1,B*T,E", "query:T,E"), "lacks the axis B"),
        (LAYER, ('"together"', '"apart"'), "pass `cu_seqlens_k`"),
        (HEAD_MAJOR, (', "block_table"', ""), "pass `block_table`"),
        (HEAD_MAJOR, ("[2, 5]", "0"), "whole numbers"),
        (HEAD_MAJOR, ("ragged paged", "ragged pages"), "ragged paged"),
    ],
)
def test_a_wrong_binding_is_explained(binding, edit, message, warm, tmp_path):
    with pytest.raises(UsageError, match=message):
        fuzzed(bound(tmp_path, edited(binding, edit)), warm)


@pytest.mark.parametrize(
    "names", ["q k v causal dropout_p", "query key value softmax_scale", "q k v is_causal window_size"]
)
def test_a_signature_in_torchs_layout_stays_so(names):
    assert flash_convention("attend", dict.fromkeys(names.split(), False)) is None


@pytest.mark.parametrize("layout", ["bh{}d", "b{}hd"])
def test_names_that_fit_both_libraries_go_by_the_layout_that_runs(layout, warm, tmp_path):
    rows, keys = layout.format("t"), layout.format("s")
    heads = rows.index("h")
    code = f"""import torch
def attend(q, k, v, softmax_scale=None):
    k, v = (x.repeat_interleave(q.size({heads}) // k.size({heads}), {heads}) for x in (k, v))
    scale = q.size(-1) ** -0.5 if softmax_scale is None else softmax_scale
    weights = (torch.einsum("{rows},{keys}->bhts", q, k) * scale).softmax(-1)
    return torch.einsum("bhts,{keys}->{rows}", weights, v)
"""
    report = fuzzed(f"{write(tmp_path / 'a.py', code)}:attend", warm, ["formula"], "sdpa", examples=4)
    assert statuses(report) == {"formula": "passed"}


def test_a_required_argument_is_never_none():
    names = ["q", "k_cache", "v_cache", "k", "v", "cache_seqlens", "block_table"]
    options = flash_convention("attend", dict.fromkeys(names, True)).options
    assert (options["kv_cache"], options["append"]) == (["ragged paged"], ["each", "one"])
    assert flash_convention("attend", dict.fromkeys([*names, "workspace"], True)) is None


def two_rows(**options):
    keys, mask = np.arange(1.0, 7).reshape(2, 1, 3, 1) * 10, np.array([[0, 1, 1], [1, 1, 1]], bool)
    return Case({"B": 2, "T": 3, "S": 3, "D": 1}, {"keys": keys, "mask": mask}, options)


def test_packing_drops_the_padding():
    case, axes = two_rows(packed="together"), ("B", "Hkv", "S", "D")
    packed = pack(case, axes, case.arrays["keys"])
    assert packed.ravel().tolist() == [20, 30, 40, 50, 60]
    assert unpack(case, axes, packed).ravel().tolist() == [0, 20, 30, 40, 50, 60]
    assert (boundaries(case)["cu_seqlens_k"].tolist(), boundaries(case)["max_seqlen_q"]) == ([0, 2, 5], 3)


def test_a_row_is_found_through_its_block_table():
    layout = CacheLayout(two_rows(kv_cache="ragged paged", page_size=2, append="one", stale="nan"))
    table = layout.variables["block_table"]
    before, after = (layout.cache("keys", updated)[table].reshape(2, -1)[:, :3] for updated in (False, True))
    np.testing.assert_array_equal(before, [[20, np.nan, np.nan], [40, 50, np.nan]])
    np.testing.assert_array_equal(after, [[20, 30, np.nan], [40, 50, 60]])
    assert layout.variables["cache_seqlens"].tolist() == [1, 2]
    assert layout.new("keys").ravel().tolist() == [30, 60]


def test_a_stale_value_is_not_put_down_to_the_bindings_having_a_cache(warm, tmp_path):
    report = fuzzed(bound(tmp_path, HEAD_MAJOR, (ZEROED, "pass")), warm, ["stale-slots"])
    assert not report.passed and "Two causes" not in own_causes(report)[0].message
