import pytest
from support import ROOT, edited, fuzzed, statuses, write

from harness import UsageError

SOURCE, BINDING = ((ROOT / "examples" / f"latent_attention.{end}").read_text() for end in ("py", "toml"))
FORMS = {"both": [], "plain": [("if start:", "if False:")], "absorbed": [("if start:", "if True:")]}
SCALE = "(nope_dim + rope_dim) ** -0.5"
FAULTS = {
    "scale-from-latent-width": [(SCALE, "(rank + rope_dim) ** -0.5")],
    "scale-from-one-part": [(SCALE, "nope_dim**-0.5")],
    "latent-not-normed": [("self.norm(latent)", "latent")],
    "score-part-dropped": [("@ latent.mT + rotary", "@ latent.mT")],
    "rope-on-one-side": [("rotate(k_pe, start)", "k_pe")],
    "positions-restart": [("(k_pe, start)", "(k_pe, 0)"), ("(q_pe, start)", "(q_pe, 0)")],
    "latent-gradient-of-one-use": [
        ("(latent @ up_v.mT)", "(latent.detach() @ up_v.mT)"),
        ("@ latent @ up_v", "@ latent.detach() @ up_v"),
    ],
    "split-before-heads": [
        (
            "self.up.weight.view(self.heads, -1, self.rank).tensor_split([self.nope_dim], 1)",
            "(part.view(self.heads, -1, self.rank) "
            "for part in self.up.weight.tensor_split([self.heads * self.nope_dim]))",
        )
    ],
    "cache-holds-raw-latent": [
        ("(1, 2).flatten(2)), cache", "(1, 2).flatten(2)), torch.cat([cache[:, :, :start], raw], 2)"),
        (
            "        cache = new if",
            "        raw = torch.cat([latent, rotate(k_pe, start)], -1)\n        cache = new if",
        ),
    ],
}


def bound(folder, edits=(), binding=BINDING):
    write(folder / "latent_attention.py", edited(SOURCE, *edits))
    return write(folder / "b.toml", binding)


def with_options(options):
    return edited(BINDING, ("[parameters]", f"options = {{ {options} }}\n[parameters]"))


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.sweep(keep=1)
def test_each_form_passes(form, warm, tmp_path):
    report = fuzzed(bound(tmp_path, FORMS[form]), warm, examples=5, max_length=70)
    assert set(statuses(report).values()) == {"passed"}, str(report)


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.sweep(keep=1)
def test_each_pitfall_is_found_and_named(fault, warm, tmp_path):
    report = fuzzed(bound(tmp_path, FAULTS[fault]), warm, ["schedule", "formula", "gradients"], examples=12)
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (False, [fault])


def test_a_layer_with_no_cache_gets_whole_sequences(warm, tmp_path):
    binding = with_options('chunks = "whole"').replace(', "cache"]\nreturns', "]\nreturns")
    report = fuzzed(bound(tmp_path, binding=binding), warm, ["schedule", "formula"], examples=8)
    assert statuses(report) == {"schedule": "skipped", "formula": "passed"}


def test_a_layer_with_no_rotary_part_and_no_norm(warm, tmp_path):
    binding = with_options('rope = "none", latent_norm = "none"').replace('rope_dim = "Dr"', "rope_dim = 0")
    kept = (line for line in binding.splitlines() if not line.startswith(("Wqr", "Wkr", "latent_gain")))
    path = bound(tmp_path, [("nn.RMSNorm(rank, eps=1e-6)", "nn.Identity()")], "\n".join(kept))
    report = fuzzed(path, warm, ["formula", "gradients"], examples=8)
    assert set(statuses(report).values()) == {"passed"}, str(report)


@pytest.mark.parametrize(
    ("edit", "complaint"),
    [
        (('Wkr = "down.weight[C:]"', ""), "map Wkr too"),
        (("[parameters]", "sizes = { Cq = 4 }\n[parameters]"), "Map `Wdq` too"),
        (("[parameters]", "sizes = { Dr = 3 }\n[parameters]"), "must be even"),
    ],
)
def test_a_bad_binding_is_explained(edit, complaint, warm, tmp_path):
    with pytest.raises(UsageError, match=complaint):
        fuzzed(bound(tmp_path, binding=edited(BINDING, edit)), warm, ["formula"])


KERNEL = """
import torch

def decode(q_nope, q_pe, ckv, kpe, scale):
    scores = q_nope @ ckv[:, None].mT + q_pe @ kpe[:, None].mT
    return (scores * scale).softmax(-1) @ ckv[:, None]
"""
KERNEL_BINDING = """
family = "sdpa"
target = "kernel.py:decode"
call = ["latent_query:B,H,T,Dv", "query:B,H,T,D", "values:B,S,Dv", "keys:B,S,D", "scale"]
returns = ["context:B,H,T,Dv"]
options = { scale = [0.07, 0.3] }
"""
KERNEL_FAULTS = {
    "": [],
    "absorbed-part-dropped": [(" + q_pe @", " + 0 * q_pe @")],
    "latent-gradient-lacks-scores": [("q_nope @ ckv", "q_nope @ ckv.detach()")],
    "scale-from-absorbed-width": [("* scale", "/ (ckv.shape[2] + kpe.shape[2]) ** 0.5")],
}


@pytest.mark.parametrize("fault", KERNEL_FAULTS)
@pytest.mark.sweep(keep=1)
def test_an_absorbed_kernel(fault, warm, tmp_path):
    write(tmp_path / "kernel.py", edited(KERNEL, *KERNEL_FAULTS[fault]))
    checks = ["formula", "gradients", "keys-read"]
    report = fuzzed(write(tmp_path / "b.toml", KERNEL_BINDING), warm, checks, examples=10)
    assert (report.passed, [pitfall.id for pitfall in report.diagnosis]) == (not fault, fault.split())
