"""Hugging Face transformers' own layers, through the bindings in examples/."""

import tomllib
from importlib.util import find_spec

import pytest
from support import ROOT, fuzzed, statuses

from harness.calling import SUBJECT_WORKER
from harness.calling.backends import FRAMEWORKS
from harness.sandbox.server import Server

pytestmark = pytest.mark.skipif(not find_spec("transformers"), reason="needs transformers")

EXAMPLES = ROOT / "examples"
BINDINGS = sorted((EXAMPLES / "transformers").glob("*.toml"))


@pytest.fixture(scope="module")
def server():
    """It imports transformers once, with the model that each binding names."""
    models = {tomllib.loads(path.read_text())["init"].get("model", "llama") for path in BINDINGS}
    modules = [f"transformers.models.{model}.modeling_{model}" for model in sorted({"llama", *models})]
    with Server([SUBJECT_WORKER, FRAMEWORKS["torch"].backend, *modules]) as server:
        yield server


@pytest.mark.parametrize("binding", BINDINGS, ids=lambda path: path.stem)
def test_each_layer_passes_the_formula(binding, server):
    report = fuzzed(binding, server, ["formula"], examples=10)
    assert statuses(report) == {"formula": "passed"}, str(report)


def test_llamas_attention_passes_with_its_cache(server):
    checks = ("schedule", "formula", "grouped-heads", "cached-gradients")
    report = fuzzed(EXAMPLES / "llama_attention.toml", server, checks, examples=6)
    assert statuses(report) == dict.fromkeys(checks, "passed"), str(report)


def test_llamas_rotary_embedding_has_only_the_hazard_of_a_cast_buffer(server):
    report = fuzzed(EXAMPLES / "llama_rotary.toml", server, examples=12, seed=1)
    others = {check: status for check, status in statuses(report).items() if status != "passed"}
    assert others == {"half-precision": "hazard"}
    assert "cast to" in str(report)
