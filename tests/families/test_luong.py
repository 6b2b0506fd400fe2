import pytest
from families.diagnosing import diagnosing, statuses
from support import ROOT, edited, harness, reported, write

EXAMPLES = ROOT / "examples"
CONCAT = (EXAMPLES / "luong.toml").read_text()
LAYER = CONCAT[CONCAT.index('W = "layer') : CONCAT.index("W_context")]
BINDINGS = {
    "concat": CONCAT,
    "dot": edited(CONCAT, ('"concat"', '"dot"'), (LAYER, "")),
    "general": edited(
        CONCAT, ('"concat"', '"general"'), (LAYER, 'W_a = "bilinear.weight"\nb_a = "bilinear.bias"\n')
    ),
}
FAULTS = {
    "concat-halves-swapped": (
        "concat",
        "[hidden.expand_as(memory), memory]",
        "[memory, hidden.expand_as(memory)]",
    ),
    "general-transposed": (
        "general",
        "self.bilinear(memory)",
        "(memory @ self.bilinear.weight + self.bilinear.bias)",
    ),
    "dot-scaled": ("dot", "(hidden * memory).sum(2)", "(hidden * memory).sum(2) / hidden.shape[1] ** 0.5"),
    "state-joined-backwards": ("dot", "[context, hidden]", "[hidden, context]"),
    "state-without-tanh": ("general", "torch.tanh(self.combine(", "(self.combine("),
    "concat-without-tanh": ("concat", "torch.tanh(self.layer(pairs))", "self.layer(pairs)"),
    "mask-ignored": ("dot", ".masked_fill(padding, -torch.inf)", ""),
    "mask-after-softmax": (
        "concat",
        ".masked_fill(padding, -torch.inf).softmax(0)",
        ".softmax(0) * ~padding",
    ),
    "context-detached": ("general", "[context, hidden]", "[context.detach(), hidden]"),
}


@pytest.fixture(scope="module")
def diagnosed():
    with diagnosing("luong", EXAMPLES / "luong.py") as diagnose:

        def with_score(folder, score, *edits):
            write(folder / f"{score}.toml", BINDINGS[score])
            return diagnose(folder, f"{score}.toml", *edits)

        yield with_score


@pytest.mark.parametrize("score", BINDINGS)
def test_each_score_passes(diagnosed, tmp_path, score):
    assert diagnosed(tmp_path, score) == ([], [])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_named(diagnosed, tmp_path, fault):
    score, *edit = FAULTS[fault]
    assert diagnosed(tmp_path, score, edit)[1] == [fault]


def test_the_example_passes_with_its_empty_row_as_a_hazard(tmp_path):
    done, report = reported("fuzz", EXAMPLES / "luong.toml", "--examples", 8, "--seed", 1, cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    assert [statuses(report)[check] for check in ("formula", "gradients", "empty-row")] == [
        "passed",
        "passed",
        "hazard",
    ]


def test_the_dot_score_is_held_to_the_formula_without_a_parameter_map(tmp_path):
    write(
        tmp_path / "dot.py",
        "def attend(q, k):\n    import numpy as np\n\n    return np.einsum('bd,bsd->bs', q, k) / 2\n",
    )
    binding = 'target = "dot.py:attend"\ncall = ["query:B,Dq", "keys:B,S,Dk"]\nreturns = ["scores:B,S"]\n'
    write(tmp_path / "dot.toml", f'family = "luong"\n{binding}options = {{ score = "dot" }}\n')
    done, report = reported("fuzz", "dot.toml", "--examples", 8, "--seed", 1, cwd=tmp_path)
    assert (done.returncode, statuses(report)["formula"]) == (1, "failed")


def test_a_state_beside_the_context_is_not_taken_for_a_read(tmp_path):
    source = """import numpy as np
def attend(q, k, Wc, Wq):
    e = np.exp((s := np.einsum("bd,bsd->bs", q, k)) - s.max(1, keepdims=True))
    c = np.einsum("bs,bsd->bd", e / e.sum(1, keepdims=True), k)
    return c, np.tanh(c @ Wc.T + q @ Wq.T)
"""
    binding = """family = "luong"
target = "dot.py:attend"
options = { score = "dot" }
call = ["query:B,Dk", "keys:B,S,Dk", "W_context:Dk,Dk", "W_query:Dk,Dk"]
returns = ["context:B,Dk", "state:B,Dk"]
"""
    write(tmp_path / "dot.py", source)
    done, report = reported(
        "fuzz", write(tmp_path / "b.toml", binding), "--examples", 4, "--seed", 1, cwd=tmp_path
    )
    assert (done.returncode, statuses(report)["weighted-read"]) == (0, "passed"), done.stdout


def test_a_map_for_another_score_is_refused_with_the_reason(tmp_path):
    write(tmp_path / "luong.py", (EXAMPLES / "luong.py").read_text())
    done = harness(
        "fuzz", write(tmp_path / "b.toml", edited(CONCAT, ('"concat"', '"general"'))), cwd=tmp_path
    )
    assert done.returncode == 2
    assert "map W_a too (needed if score == 'general')" in " ".join(done.stderr.split())
