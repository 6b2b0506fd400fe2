"""A mistake in a binding is never held against the code, and a guess never becomes a pass."""

import re
import tomllib

import pytest
from support import MODULES, copy_of_module, edited, fuzzed, harness, own_causes, write

from harness.base.errors import UsageError
from harness.fuzzing.drafting.draft import draft_binding
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target


def rebound(folder, name, *edits):
    binding = copy_of_module(folder, name)
    return write(binding, edited(binding.read_text(), *edits))


@pytest.mark.parametrize(
    ("edit", "says"),
    [
        (("returns", "retruns"), "unknown key `retruns`. Did you mean `returns`"),
        (("keep_mask", "kep_mask"), "Did you mean `keep_mask`"),
        (("keys:B,S,Dk", "keys:B,S,Dx"), "unknown axis `Dx`"),
        (("keys:B,S,Dk", "keys:B,Dk"), r"does not have the axes \[B, S, Dk\]"),
        (('"query:B,Dq", ', ""), "does not pass query"),
        ((', "keep_mask:B,S"', ""), "`call`: missing a required argument: 'keep'"),
        (("plain.py:Attention", "plain.py:Atention"), "Did you mean `Attention`"),
        (("plain.py:", "plane.py:"), "plane.py does not exist"),
        (("hidden =", "hiden ="), "`init`: the code takes no argument `hiden`. Did you mean `hidden`"),
        (('dec_dim = "Dq"', 'dec_dim = "DQ"'), "`DQ` is not a size.*Did you mean `Dq`"),
        (("dec.weight", "dec.wieght"), "`parameters.W`: there is no `dec.wieght`. Did you mean `dec.weight`"),
        (
            ("dec.weight", "dec.weight.T"),
            r"`parameters.W`: expected shape \[A, Dq\] = \[(\d), (\d)\], got \[\2, \1\]",
        ),
        ((', v = "out.weight"', ""), "map v too"),
        (("keys:B,S,Dk", "keys:S,B,Dk"), "does not fit the code.*Check `call`"),
        (('"context:B,Dk", "weights:B,S"', '"weights:B,S", "context:B,Dk"'), "has shape.*Check `returns`"),
        (("call =", 'sizes = { Dq = "2 * A", A = "Dq" }\ncall ='), "depend on each other"),
    ],
)
def test_a_mistake_is_reported_as_the_bindings(warm, tmp_path, edit, says):
    with pytest.raises(UsageError, match=says):
        fuzzed(rebound(tmp_path, "plain", edit), warm, ["formula", "gradients"])


def test_a_layer_that_the_oracle_was_not_told_of_is_not_a_bug(warm, tmp_path):
    binding = rebound(tmp_path, "output_layer", ('"_"', '"context:B,A"'), ("inputs_of", "# inputs_of"))
    with pytest.raises(UsageError, match=r"depend on `mix\.weight`, which is not mapped"):
        fuzzed(binding, warm, ["formula", "gradients"], examples=4)


@pytest.mark.parametrize(
    ("name", "edit", "causes"),
    [
        ("time_major", ("pad_mask", "keep_mask"), "polarity wrong.*or the code inverts its mask"),
        ("output_layer", ("dec.weight", "dec.weight.T"), "square matrix W, or the code uses W transposed"),
    ],
)
def test_where_a_mistake_and_a_bug_look_alike_both_are_named(warm, tmp_path, name, edit, causes):
    report = fuzzed(rebound(tmp_path, name, edit), warm, ["masked-weights", "formula"], examples=12)
    assert not report.passed
    assert re.search(causes, own_causes(report)[0].message)


def drafted(warm, name):
    with open_session(read_target(f"{MODULES}/zoo.py:{name}"), warm=warm) as session:
        return draft_binding(session, f"{MODULES}/zoo.py")


@pytest.mark.parametrize(
    ("name", "correction"),
    [
        ("ManyQueries", ("keep_mask:", "pad_mask:")),
        ("TimeMajor", None),
        ("RawScores", ("weights:", "scores:")),
    ],
)
def test_a_draft_passes_once_it_is_confirmed(warm, tmp_path, name, correction):
    draft = drafted(warm, name)
    with pytest.raises(UsageError, match=r"(?s)still a draft.*mask polarity.*layout"):
        fuzzed(write(tmp_path / "binding.toml", draft), warm)
    confirmed = re.sub(r"(?s)confirm = \[.*?\n\]", "", draft)
    confirmed = edited(confirmed, correction) if correction else confirmed
    assert len(tomllib.loads(confirmed)["parameters"]) >= 3
    assert fuzzed(write(tmp_path / "binding.toml", confirmed), warm, ["formula"], examples=12).passed


def test_bind_never_overwrites(tmp_path):
    done = harness("bind", MODULES / "plain.py", "--out", write(tmp_path / "mine.toml", "mine"))
    assert (done.returncode, (tmp_path / "mine.toml").read_text()) == (2, "mine")


def test_a_forgotten_option_is_named_beside_the_bug_that_it_looks_like(warm, tmp_path):
    binding = copy_of_module(tmp_path, "plain", ("torch.tanh(", "torch.relu("))
    (check,) = own_causes(fuzzed(binding, warm, ["formula"], examples=12))
    assert 'should say `activation = "relu"`' in check.message


def test_a_bug_is_not_blamed_on_a_polarity_under_which_other_checks_fail(warm, tmp_path):
    binding = copy_of_module(tmp_path, "plain", ("torch.tanh(", "("))
    write(binding, re.sub("parameters = .*", "", binding.read_text()))
    (check,) = own_causes(fuzzed(binding, warm, ["masked-weights", "query-dependence"], examples=12))
    assert "Two causes" not in check.message


def test_a_size_limit_and_forward_only_code_can_be_stated(warm, tmp_path):
    limited = (
        "        projected =",
        "        assert len(state) <= 3\n        memory = memory.detach()\n        projected =",
    )
    binding = copy_of_module(tmp_path, "plain", limited)
    [crash] = own_causes(fuzzed(binding, warm, ["formula"]))
    assert (crash.status, crash.example.sizes["B"], "sizes" in crash.hint) == ("crashed", 4, False)
    write(binding, binding.read_text() + 'sizes = { B = "min(B, 3)" }\nbackward = false\n')
    report = fuzzed(binding, warm, ["formula", "gradients"])
    assert [check.status for check in report.checks] == ["passed", "skipped"]


def test_a_block_in_which_positions_never_mix_fails_without_a_map(warm, tmp_path):
    write(
        tmp_path / "block.py", "import torch\n\ndef Block(width):\n    return torch.nn.Linear(width, width)\n"
    )
    lines = ['family = "mha"', 'target = "block.py:Block"', 'init = { width = "E" }']
    lines += ['call = ["query:B,T,E"]', 'returns = ["output:B,T,E"]']
    report = fuzzed(write(tmp_path / "block.toml", "\n".join(lines)), warm, examples=8)
    assert [check.id for check in own_causes(report)] == ["source-dependence"]


def test_text_in_init_that_is_also_a_functions_name_goes_in_as_text(warm, tmp_path):
    binding = rebound(tmp_path, "plain", ("hidden =", 'reduce = "max", hidden ='))
    takes_it = ("):\n        super()", ", reduce=None):\n        assert reduce == 'max'\n        super()")
    write(tmp_path / "plain.py", edited((MODULES / "plain.py").read_text(), takes_it))
    assert fuzzed(binding, warm, ["formula"], examples=4).passed


def test_a_crash_on_all_but_one_row_is_the_codes_fault(warm, tmp_path):
    code = "def attend(q, k, v, keep):\n    return (q @ k.mT).masked_fill(~keep, -1e9).softmax(-1) @ v\n"
    write(tmp_path / "rows.py", "import torch\n" + code)
    binding = """
        family = "sdpa"
        target = "rows.py:attend"
        call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv", "keep_mask:B,T,S"]
        returns = ["context:B,H,T,Dv"]
    """
    [found] = own_causes(fuzzed(write(tmp_path / "rows.toml", binding), warm, ["shapes"], examples=5))
    assert found.status == "crashed"
