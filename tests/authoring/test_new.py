"""`harness assignment new`: the parts that it finds, their bindings, and what it refuses."""

import shutil
import tomllib

import pytest
from support import FIXTURES, edited, harness, reported, write

from harness.authoring.drafting.folder import folder_files
from harness.authoring.drafting.parts import survey
from harness.authoring.drafting.sources import read_sources

SOLUTIONS = FIXTURES / "solutions"
ATTEND = '''
import numpy as np

def mix(a, b, c, hide=None):
    """a is (batch, queries, width)."""
    scores = a @ b.swapaxes(1, 2) / np.sqrt(a.shape[-1])
    if hide is not None:
        scores = np.where(hide, -np.inf, scores)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True) @ c
'''
NAMED = ATTEND.replace("mix(a, b, c, hide=None)", "attention(q, k, v, mask=None)").replace(
    '"""\n    scores', '"""\n    a, b, c, hide = q, k, v, mask\n    scores'
)


def drafted(path, server):
    """What was found, the bindings by part, and the paths of the solution's copy."""
    sources = read_sources(path)
    found = survey(sources, server)
    files = folder_files("title", sources, found, {})
    bindings = {name.stem: tomllib.loads(text) for name, text in files.items() if name.suffix == ".toml"}
    assert [part["name"] for part in bindings.pop("assignment")["parts"]] == list(bindings)
    return found, bindings, {str(name) for name in files if name.suffix == ".py"}


def test_roles_and_layers_are_settled_by_running_whatever_they_are_called(warm):
    found, bindings, _ = drafted(SOLUTIONS / "captioner.py", warm)
    assert (list(bindings), list(found.left_out)) == (["sinusoidal", "mha"], ["FeedForward", "DecoderLayer"])
    assert bindings["sinusoidal"]["init"] == ["D", "max_positions", "dropout"]
    mha = bindings["mha"]
    assert (mha["init"], mha["train"], mha["optional"]) == (["E", "H", "dropout"], True, ["keep_mask"])
    assert mha["call"] == ["query:B,T,E", "keys:B,S,E", "values:B,S,E", "keep_mask:T,S"]
    assert [mha["parameters"][f"W{n}"] for n in "qkvo"] == [
        f"{n}.weight" for n in ("two", "one", "four", "three")
    ]
    assert "confirm" not in mha


def test_a_config_an_additive_mask_and_supplied_helpers(warm):
    _, bindings, copied = drafted(SOLUTIONS / "encoder" / "encoder.py", warm)
    (mha,) = bindings.values()
    fields = {"num_attention_heads": "H", "hidden_size": "E", "attention_probs_dropout_prob": "dropout"}
    assert mha["init"] == [{"new": "types:SimpleNamespace", **fields}]
    assert (mha["call"], mha["fill"]) == (["query:B,T,E", "additive_mask:B,1,1,T"], -10000)
    assert (mha["returns"], mha["supplied"]) == (["context:B,T,H*D"], ["solution/shapes.py"])
    assert copied == {"solution/encoder.py", "solution/shapes.py"}


def test_the_courses_own_config_class_is_used_and_a_misnamed_layer_is_doubted(warm, tmp_path):
    folder = shutil.copytree(SOLUTIONS / "encoder", tmp_path / "encoder")
    fields = ("hidden_size: int", "num_attention_heads: int", "attention_probs_dropout_prob: float = 0.1")
    write(
        folder / "setup_of.py",
        "import dataclasses\n@dataclasses.dataclass\nclass Config:\n " + "\n ".join(fields),
    )
    swap = ("(self.key, self.query, self.value)", "(self.query, self.key, self.value)")
    write(folder / "encoder.py", edited((folder / "encoder.py").read_text(), swap))
    mha = drafted(folder, warm)[1]["mha"]
    assert (mha["init"][0]["new"], "solution/setup_of.py" in mha["supplied"]) == ("setup_of:Config", True)
    assert "`key.weight` is named like Wk, but is used as Wq" in mha["confirm"][0]


def test_attention_that_crashes_is_still_a_part_with_its_parameters(warm, tmp_path):
    folder = shutil.copytree(SOLUTIONS / "encoder", tmp_path / "encoder")
    write(folder / "shapes.py", edited((folder / "shapes.py").read_text(), ("flatten", "flaten")))
    mha = drafted(folder / "encoder.py", warm)[1]["mha"]
    assert (mha["parameters"]["Wq"], "No way of calling" in mha["confirm"][0]) == ("query.weight", True)


@pytest.mark.parametrize(
    ("note", "doubted"),
    [("True where a query may attend", True), ("True where a query may not attend", False)],
)
def test_a_mask_that_goes_against_its_docstring_is_doubted(warm, tmp_path, note, doubted):
    source = write(tmp_path / "mine.py", edited(ATTEND, ("width).", f"width). hide is {note}.")))
    assert ("confirm" in drafted(source, warm)[1]["sdpa"]) == doubted


@pytest.mark.parametrize("path", ["adapters", "adapters/tests/adapters.py"])
def test_only_adapters_are_parts_and_the_code_behind_them_is_not_handed_out(warm, path):
    found, bindings, copied = drafted(SOLUTIONS / path, warm)
    assert [binding["family"] for binding in bindings.values()] == ["sdpa", "mha", "mha", "rope"]
    assert (found.supplied, "solution/lm/model.py" in copied) == ([], True)
    assert bindings["sdpa"]["call"][0] == "query:...,T,D"
    with_rope = bindings["multihead_self_attention_with_rope"]
    assert (with_rope["options"], with_rope["gradients"]) == (
        {"causal": True, "rope": "interleaved"},
        "inputs",
    )


def test_a_numpy_package_gets_its_setters_and_backward_passes(warm):
    _, bindings, _ = drafted(SOLUTIONS / "layers" / "minnet", warm)
    assert list(bindings) == ["linear", "softmax", "sdpa", "mha"]
    mha = bindings["mha"]
    assert mha["target"] == "solution/minnet/nn/attention.py:MultiHeadAttention"
    assert (mha["call"][3:], mha["setters"]["k_proj.init_weights"]) == (
        ["pad_mask:B,S", "pad_mask:T,S"],
        ["Wk", "b_k"],
    )
    assert mha["backward"]["attributes"]["b_o"] == "out_proj.dLdb"


def test_a_linear_layer_is_never_given_a_lone_vector(warm, tmp_path):
    source = (
        'import numpy\ndef linear(x, W, b):\n    """x: shape (*, in_features)"""\n    return x @ W.T + b\n'
    )
    _, bindings, _ = drafted(write(tmp_path / "layer.py", source), warm)
    assert bindings["linear"]["call"][0] == "x:B,...,Din"


def test_the_draft_grades_with_no_edit_and_is_never_overwritten(tmp_path):
    source = ("\ufeff# Grüße\n" + ATTEND).replace("\n", "\r\n")
    (tmp_path / "mine.py").write_bytes(source.encode())
    done = harness("assignment", "new", "mine.py", cwd=tmp_path)
    assert (done.returncode, "as sdpa, pad_mask:B,T,S" in done.stdout) == (0, True), done.stderr
    folder = tmp_path / "assignment"
    assert (folder / "cases" / "sdpa.jsonl").exists()
    assert tomllib.loads((folder / "sdpa.toml").read_text())["checks"]["empty-row"] == "waived"
    assert "T counts queries and S keys" in (folder / "sdpa.toml").read_text()
    write(tmp_path / "student" / "mine.py", edited(ATTEND, (" / np.sqrt(a.shape[-1])", "")))
    _, report = reported("grade", "student", "--assignment", folder, cwd=tmp_path)
    assert [pitfall["id"] for pitfall in report["diagnosis"]] == ["no-scale"]

    (folder / "assignment.toml").unlink()
    write(folder / "sdpa.toml", "mine")
    done = harness("assignment", "new", "mine.py", cwd=tmp_path)
    assert (done.returncode, (folder / "sdpa.toml").read_text()) == (2, "mine")
    assert not (folder / "assignment.toml").exists()


def test_a_wrong_solution_exits_2_with_the_cause_and_its_draft_grades_no_one(tmp_path):
    write(tmp_path / "mine.py", edited(NAMED, (" / np.sqrt(a.shape[-1])", "")))
    done = harness("assignment", "new", "mine.py", "--out", "hw", cwd=tmp_path)
    assert (done.returncode, "no-scale" in done.stderr) == (2, True), done.stderr
    assert "confirm" in tomllib.loads((tmp_path / "hw" / "sdpa.toml").read_text())


@pytest.mark.parametrize(
    ("source", "says"),
    [
        (None, "does not exist"),
        ("import nowhere_to_be_found", "nowhere_to_be_found"),
        ("def broken(:", "mine.py, line 1"),
        ("def double(x):\n    return 2 * x", "double"),
    ],
)
def test_with_no_part_nothing_is_written(tmp_path, source, says):
    if source:
        write(tmp_path / "mine.py", source)
    done = harness("assignment", "new", "mine.py", cwd=tmp_path)
    assert (done.returncode, says in done.stderr, "Traceback" in done.stderr) == (2, True, False), done.stderr
    assert not (tmp_path / "assignment").exists()
