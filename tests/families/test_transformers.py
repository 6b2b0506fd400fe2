"""Hugging Face transformers' own layers, through the bindings in examples/."""

import shutil
import tomllib
from importlib.util import find_spec

import pytest
from support import ROOT, fuzzed, statuses, write

from harness.calling import SUBJECT_WORKER
from harness.calling.backends import FRAMEWORKS
from harness.sandbox.server import Server

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="needs transformers")

EXAMPLES = ROOT / "examples" / "transformers"
BINDINGS = sorted(EXAMPLES.glob("*.toml"))


@pytest.fixture(scope="module")
def server():
    """It imports transformers once, with the model that each binding names."""
    models = {tomllib.loads(path.read_text())["init"].get("model", "llama") for path in BINDINGS}
    folders = sorted({model.removesuffix("_text") for model in models})
    modules = [f"transformers.models.{folder}.modeling_{folder}" for folder in folders]
    with Server([SUBJECT_WORKER, FRAMEWORKS["torch"].backend, *modules]) as server:
        yield server


@pytest.mark.parametrize("binding", BINDINGS, ids=lambda path: path.stem)
def test_each_layer_passes_the_formula(binding, server):
    report = fuzzed(binding, server, ["formula"], examples=10)
    assert statuses(report) == {"formula": "passed"}, str(report)


@pytest.mark.parametrize("model", ["llama3", "deepseek_v3"])
def test_a_layer_passes_with_its_cache(model, server):
    checks = ("schedule", "formula", "cached-gradients")
    report = fuzzed(EXAMPLES / f"{model}.toml", server, checks, examples=6)
    assert statuses(report) == dict.fromkeys(checks, "passed"), str(report)


def test_llamas_rotary_embedding_has_only_the_hazards_of_its_buffer(server):
    report = fuzzed(EXAMPLES / "llama_rotary.toml", server, examples=12, seed=1)
    others = {check: status for check, status in statuses(report).items() if status != "passed"}
    assert others == {"half-precision": "hazard"}
    assert "cast to" in str(report)


TRAINED = "original_max_position_embeddings = 96"
YARN = f'rope_type = "yarn", {TRAINED}'
LONGROPE = f'rope_type = "longrope", {TRAINED}, short_factor = [1.0, 1.5], long_factor = [2.0, 7.0]'
TABLES = [
    'type = "linear", factor = 2.5',
    'rope_type = "proportional", factor = 2.0, partial_rotary_factor = 0.5',
    'rope_type = "dynamic", factor = 3.0, max_position_embeddings = 96',
    f'rope_type = "llama3", factor = 8.0, low_freq_factor = 1.0, high_freq_factor = 4.0, {TRAINED}',
    f"{YARN}, factor = 4.0",
    f"{YARN}, factor = 32.0, beta_fast = 8.0, beta_slow = 2.0, truncate = false",
    f"{YARN}, factor = 40.0, mscale = 1.0, mscale_all_dim = 0.707",
    f"{YARN}, factor = 4.0, attention_factor = 0.9",
    f"{LONGROPE}, max_position_embeddings = 768",
    f"{LONGROPE}, factor = 2.0, attention_factor = 1.25",
]


@pytest.mark.parametrize("table", TABLES)
def test_the_oracle_agrees_with_each_rope_scaling(table, server, tmp_path):
    text = (EXAMPLES / "llama_rotary.toml").read_text().partition("[options]")[0]
    shutil.copy(EXAMPLES / "layers.py", tmp_path)
    binding = write(tmp_path / "scaled.toml", f"{text}options.rope_scaling = {{ {table} }}")
    report = fuzzed(binding, server, ["formula"], examples=16)
    assert statuses(report) == {"formula": "passed"}, str(report)
