"""Students' faults are named in code of each shape that courses assign, and each counts as one cause."""

import shutil
from contextlib import ExitStack
from functools import cache

import pytest
from families.diagnosing import diagnosing
from support import FIXTURES, edited, write

COURSES = FIXTURES / "courses"
CHECKS = ("shapes", "deterministic", "formula", "gradients")
# The family, the file that is edited, and the binding.
CLASS = "mha", "torch_class.py", "torch_class.toml"
IN_A_MODEL = "mha", "in_a_model.py", "in_a_model.toml"
CAUSAL = "mha", "adapters.py", "adapter_mha.toml"
FUNCTION = "sdpa", "adapters.py", "adapter_sdpa.toml"
LAYERS = "mha", "minigrad/attention.py", "layer_mha.toml"
LAYER = "sdpa", "minigrad/attention.py", "layer_sdpa.toml"
BASIC = "mha", "minigrad/basic.py", "layer_mha.toml"

ROOT = "math.sqrt(self.head_dim)"
MERGE = "read.transpose(1, 2).reshape", "read.reshape"
SPLIT = [
    (
        f"(N, {n}, self.heads, self.head_dim).transpose(1, 2)\n        {next_}",
        f"(N, self.heads, {n}, -1)\n        {next_}",
    )
    for n, next_ in ("Sk", "Tv", "Ts")
]
DETACHED = "torch.softmax(scores, -1))", "torch.softmax(scores, -1).detach())"
FAULTS = [
    (CLASS, "scale-from-head-count", (ROOT, "math.sqrt(self.heads)")),
    (CLASS, "scale-multiplied", (f"/ {ROOT}", f"* {ROOT}")),
    (CLASS, "softmax-over-heads", ("scores, -1", "scores, 1")),
    (CLASS, "masked-with-zero", ("-math.inf", "-1e-9")),
    (CLASS, "mask-ignored", ("scores = scores.masked_fill", "scores.masked_fill")),
    (CLASS, "mask-inverted", ("attn_mask == 0", "attn_mask == 1")),
    (CLASS, "values-from-keys", ("self.value(value)", "self.value(key)")),
    (CLASS, "projection-used-twice", ("self.value(value)", "self.key(value)")),
    (CLASS, "keys-reshaped", ("k.transpose(2, 3)", "k.reshape(N, self.heads, -1, T)")),
    (CLASS, "weights-detached", DETACHED),
    (CLASS, "heads-merged-by-reshape heads-split-by-reshape", MERGE, *SPLIT),
    (CLASS, "heads-merged-by-reshape scale-from-model-width", MERGE, (ROOT, "E**0.5")),
    (CLASS, "no-output-projection no-scale", ("self.proj(", "("), (ROOT, "1")),
    (CLASS, "mask-inverted scale-by-width", ("== 0, -math.inf", "== 1, -1e9"), (ROOT, "self.head_dim")),
    (CLASS, "scale-by-width weights-detached", (ROOT, "self.head_dim"), DETACHED),
    (IN_A_MODEL, "scale-from-length", ("self.size**0.5", "key.size(2) ** 0.5")),
    (IN_A_MODEL, "qkv-order", ("attention(key, query,", "attention(query, key,")),
    (IN_A_MODEL, "additive-mask-multiplied", ("+ attention_mask", "* attention_mask")),
    (IN_A_MODEL, "fill-positive", ("+ attention_mask", "- attention_mask")),
    (IN_A_MODEL, "mask-ignored", (" + attention_mask", "")),
    (IN_A_MODEL, "softmax-missing", ("torch.softmax(scores, -1)", "scores")),
    (IN_A_MODEL, "softmax-over-queries", ("scores, -1", "scores, 2")),
    (
        IN_A_MODEL,
        "heads-merged-by-reshape",
        ("transpose(1, 2).flatten(2)", "reshape(len(read), key.size(2), -1)"),
    ),
    (CAUSAL, "masked-with-zero", ("scores.masked_fill(~mask, -torch.inf)", "scores * mask")),
    (CAUSAL, "causal-inverted", (".tril()\n        ", ".triu()\n        ")),
    (
        CAUSAL,
        "heads-interleaved",
        ("(self.num_heads, -1)).transpose(-2, -3)", "(-1, self.num_heads)).movedim(-1, -3)"),
    ),
    (
        CAUSAL,
        "weight-not-transposed",
        ("load_state_dict(weights)", "load_state_dict({n: w.T for n, w in weights.items()})"),
    ),
    (
        CAUSAL,
        "causal-sees-next no-scale",
        (".tril()\n        ", ".tril(1)\n        "),
        (" / Q.shape[-1] ** 0.5", ""),
    ),
    (FUNCTION, "scale-from-value-width", ("Q.shape[-1]", "V.shape[-1]")),
    (
        FUNCTION,
        "scale-after-softmax",
        (" / Q.shape[-1] ** 0.5", ""),
        ("(-1) @ V", "(-1) @ V / Q.shape[-1] ** 0.5"),
    ),
    (FUNCTION, "mask-added-as-ones", ("scores.masked_fill(~mask, -torch.inf)", "scores + mask")),
    (LAYERS, "padding-along-queries", ("mask[:, None, None]", "mask[:, None, :, None]")),
    (LAYERS, "mask-lacks-head-axis", ("mask[:, None, None]", "mask[:, None]")),
    (LAYERS, "masks-joined-with-or", ("padding | attn_mask", "padding & attn_mask")),
    (LAYERS, "one-mask-ignored", ("padding | attn_mask", "padding")),
    (LAYER, "backward-not-scaled", (")) / self.Q.shape[-1] ** 0.5", "))")),
    (LAYER, "dv-not-transposed", ("self.weights.swapaxes(-1, -2)", "self.weights")),
    (
        LAYER,
        "dk-not-transposed dv-not-transposed",
        ("self.weights.swapaxes(-1, -2)", "self.weights"),
        ("d_scores.swapaxes(-1, -2)", "d_scores"),
    ),
    (
        BASIC,
        "softmax-jacobian-diagonal",
        ("(dLdA - (dLdA * self.A).sum(-1, keepdims=True))", "(1 - self.A) * dLdA"),
    ),
    (BASIC, "bias-lost", (" + self.b\n", "\n")),
    (
        BASIC,
        "weight-gradient-transposed",
        ("rows.T @ self.A.reshape(len(rows), -1)", "self.A.reshape(len(rows), -1).T @ rows"),
    ),
]


@pytest.fixture(scope="module")
def diagnosed():
    with ExitStack() as stack:

        @cache
        def opened(family):
            return stack.enter_context(diagnosing(family, COURSES / "adapters.py", CHECKS, 4, graded=True))

        def run(folder, shape, edits):
            family, file, binding = shape
            shutil.copytree(COURSES, folder / "course", ignore=shutil.ignore_patterns("__pycache__"))
            write(folder / "course" / file, edited((COURSES / file).read_text(), *edits))
            # One worker serves every test, so each copy of the package needs a name of its own.
            package = (folder / "course" / "minigrad").rename(folder / "course" / folder.name)
            text = (COURSES / binding).read_text().replace("minigrad", package.name)
            return opened(family)(folder, write(folder / "course" / binding, text))

        yield run


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: f"{fault[0][2][:-5]}: {fault[1]}")
def test_it_is_named(diagnosed, tmp_path, fault):
    shape, names, *edits = fault
    causes, named = diagnosed(tmp_path, shape, edits)
    assert sorted(named) == names.split()
    assert len(causes) <= len(named)


def test_a_fault_that_the_catalogue_lacks_is_not_named(diagnosed, tmp_path):
    assert diagnosed(tmp_path, CLASS, [(ROOT, "1.9")]) == (["formula"], [])


def test_wrong_gradients_are_a_further_cause_beside_a_named_fault(diagnosed, tmp_path):
    edits = [("scores, -1", "scores, 1"), ("= q @", "= (q / 2 + q.detach() / 2) @")]
    assert diagnosed(tmp_path, CLASS, edits) == (["formula", "gradients"], ["softmax-over-heads"])
