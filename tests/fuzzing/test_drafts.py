"""Drafts for modules with heads."""

import tomllib

from support import FIXTURES, harness, write

MODULES = """
from torch import nn

class Short(nn.Module):
    def __init__(self, h, d_model):
        super().__init__()
    def forward(self, x):
        return x

class Configured(nn.Module):
    def __init__(self, config):
        super().__init__()
    def forward(self, x):
        return x

class Grouped(nn.Module):
    def __init__(self, dim, n_heads, n_kv_heads, head_dim):
        super().__init__()
        self.wq = nn.Linear(dim, n_heads * head_dim, False)
        self.wo = nn.Linear(n_heads * head_dim, dim, False)
        self.wk, self.wv = (nn.Linear(dim, n_kv_heads * head_dim, False) for _ in range(2))
    def forward(self, x, past_kv=None):
        return x, past_kv
"""


def draft_of(name, family, folder):
    write(folder / "heads.py", MODULES)
    return tomllib.loads(harness("bind", f"heads.py:{name}", "--family", family, cwd=folder).stdout)


def test_h_is_the_number_of_heads(tmp_path):
    draft = draft_of("Short", "mha", tmp_path)
    assert draft["init"] == {"h": "H", "d_model": "E"}
    assert any(doubt.startswith("init:") for doubt in draft["confirm"])


def test_a_config_is_left_to_the_user(tmp_path):
    assert draft_of("Configured", "mha", tmp_path)["init"] == {"config": "?"}


def test_grouped_heads_are_mapped_and_an_argument_that_is_not_passed_is_named(tmp_path):
    draft = draft_of("Grouped", "decode", tmp_path)
    assert draft["init"] == {"dim": "E", "n_heads": "H", "n_kv_heads": "Hkv", "head_dim": "D"}
    assert draft["parameters"] == {f"W{layer}": f"w{layer}.weight" for layer in "qkvo"}
    assert any("`past_kv`" in doubt for doubt in draft["confirm"])


def test_without_a_family_it_is_guessed():
    done = harness("bind", f"{FIXTURES}/solutions/layers/minnet/nn/attention.py:MultiHeadAttention")
    draft = tomllib.loads(done.stdout)
    assert (draft["family"], draft["init"]) == ("mha", {"embed_dim": "E", "num_heads": "H"})
    assert any("`attn_mask`" in doubt and "uses it as a pad_mask" in doubt for doubt in draft["confirm"])
