import numpy as np
import pytest
from families.diagnosing import diagnosing, statuses
from support import FIXTURES, ROOT, edited, reported, write

from harness.properties.checks.cache import schedule
from harness.properties.families import load_family

FAMILY = load_family("decode")
EXAMPLES = ROOT / "examples"
DECODERS = FIXTURES / "families" / "decoders.py"
STYLES = {
    "carried": """
target = "decoders.py:prefill_then_steps"
options = { chunks = "prefill" }
call = ["query:B,H,S,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,D", "past"]
returns = ["context:B,H,S,D", "past"]
""",
    "stepwise": """
target = "decoders.py:NeverReset"
sizes = { G = 1 }
options = { chunks = "single" }
call = ["query:B,S,H,D", "keys:B,S,Hkv,D", "values:B,S,Hkv,D"]
returns = ["context:B,S,H,D"]
""",
    "preallocated": """
target = "decoders.py:Preallocated"
init = { batch = "B", heads = "Hkv", longest = "S", dim = "D" }
sizes = { G = 1 }
call = ["query:B,H,S,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,D", "offset", "visible"]
returns = ["context:B,H,S,D"]
""",
}
OFFSETS = "self.rotary(q, self.seen), self.rotary(new_k, self.seen)"
TILED = "k, v = (each.repeat(1, q.shape[1] // k.shape[1], 1, 1) for each in (k, v))\n        read ="
FAULTS = {
    "causality-ignores-cache": ("cached = k.shape[1] - q.shape[1]", "cached = 0"),
    "chunk-sees-its-future": (".tril(cached)", ".tril(k.shape[1] if cached else 0)"),
    "positions-restart": ("self.seen += x.shape[1]", "pass"),
    "positions-off-by-one": (OFFSETS, "(self.rotary(each, max(self.seen - 1, 0)) for each in (q, new_k))"),
    "keys-rotated-twice": ("[self.k, new_k]", "[self.rotary(self.k, self.seen - self.k.shape[1]), new_k]"),
    "cache-holds-last-chunk": ("k[:, -self.window :], v[:,", "new_k[:, -self.window :], new_v[:,"),
    "offset-counts-kept-rows": ("self.seen += x.shape[1]", "self.seen = self.k.shape[1]"),
    "window-only-evicts": (".triu(cached - self.window + 1)", ""),
    "window-too-wide": ("cached - self.window + 1", "cached - self.window"),
    "heads-tiled": ("read =", TILED),
}


@pytest.fixture(scope="module")
def diagnosed():
    with diagnosing(
        "decode", EXAMPLES / "sliding_cache.py", ("schedule", "formula", "no-stale-state")
    ) as diagnose:

        def edited_example(folder, *edits):
            write(folder / "cache.toml", (EXAMPLES / "sliding_cache.toml").read_text())
            return diagnose(folder, "cache.toml", *edits)

        yield edited_example


def test_the_schedules_have_prefills_steps_later_chunks_and_evictions():
    capabilities, kinds = FAMILY.references["numpy"].capabilities, set()
    for case in FAMILY.sample(schedule, capabilities, 33):
        starts = np.flatnonzero(case.arrays["chunk_starts"])
        first, *later = np.diff([*starts, case.sizes["S"]])
        kinds |= {("prefill", first > 1), ("later chunk", max(later) > 1)}
        kinds |= {("eviction", starts[-1] > (case.option("window") or np.inf))}
    assert len(kinds) == 6


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_named(diagnosed, tmp_path, fault):
    assert diagnosed(tmp_path, FAULTS[fault])[1] == [fault]


def test_a_reset_that_leaves_the_cache_is_found(diagnosed, tmp_path):
    edit = ("self.k = self.v = None", "self.k, self.v = getattr(self, 'k', None), getattr(self, 'v', None)")
    assert diagnosed(tmp_path, edit)[0] == ["no-stale-state"]


def test_a_cache_that_is_carried_or_never_reset_passes(tmp_path):
    with diagnosing("decode", DECODERS, [check.id for check in FAMILY.checks]) as diagnose:
        for style in ("carried", "stepwise"):
            assert diagnose(tmp_path, write(tmp_path / f"{style}.toml", STYLES[style]).name) == ([], [])
        any_chunks = write(tmp_path / "any.toml", edited(STYLES["carried"], ('"prefill"', '"any"')))
        assert diagnose(tmp_path, any_chunks.name)[1] == ["chunk-sees-its-future"]


def test_a_decoder_for_inference_alone_has_only_hazards(tmp_path):
    write(tmp_path / "decoders.py", DECODERS.read_text())
    binding = write(tmp_path / "b.toml", 'family = "decode"' + STYLES["preallocated"])
    done, report = reported("fuzz", binding, "--examples", 8, "--seed", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert [statuses(report)[check] for check in ("schedule", "gradients")] == ["passed", "hazard"]


def test_the_example_passes_every_check(tmp_path):
    done, _ = reported(
        "fuzz", EXAMPLES / "sliding_cache.toml", "--strict", "--examples", 8, "--seed", 1, cwd=tmp_path
    )
    assert done.returncode == 0, done.stdout


def test_a_wrong_gradient_in_a_full_pass_is_a_failure(tmp_path):
    detached = ("attention(q, k, v, is", "attention(q, k.detach(), v, is")
    write(tmp_path / "decoders.py", edited(DECODERS.read_text(), detached))
    binding = write(tmp_path / "b.toml", 'family = "decode"' + STYLES["carried"])
    done, report = reported("fuzz", binding, "--examples", 8, "--seed", 1, cwd=tmp_path)
    assert (done.returncode, statuses(report)["gradients"]) == (1, "failed")
