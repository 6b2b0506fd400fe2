from dataclasses import replace

import msgspec
import pytest
from families.diagnosing import diagnosing
from support import FIXTURES, write

from harness.calling.binding import Binding
from harness.calling.loading import CodeLocation
from harness.calling.parsing import parse_binding
from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.target import Target
from harness.properties.families import load_family

CODE = FIXTURES / "families" / "rotary_attention.py"
ATTENTION = """
family = "mha"
target = "rotary_attention.py:attention_with_rope"
sizes = { E = "H * D" }
options = { causal = true, rope = "interleaved" }
call = [
    "E", "H", "max_positions", "base", "Wq:H*D,E", "Wk:H*D,E", "Wv:H*D,E", "Wo:E,H*D",
    "query:...,T,E", "positions:...,T",
]
returns = ["output:...,T,E"]
"""
ROPE = """
family = "rope"
target = "rotary_attention.py:rope"
options = { layout = "interleaved" }
call = ["D", "base", "max_positions", "x:...,S,D", "positions:...,S"]
returns = ["rotated:...,S,D"]
"""
TURN_Q, TURN_K = (f"    {x} = rope(d_k, theta, max_seq_len, {x}, at)\n" for x in "qk")
WIDE = "    q, k = (rope(d_model, theta, max_seq_len, each, token_positions) for each in (q, k))\n"
FAULTS = {
    "rope-left-out": [(TURN_Q + TURN_K, "")],
    "rope-on-one-side": [(TURN_K, "")],
    "values-rotated": [(TURN_K, TURN_K + "    v = rope(d_k, theta, max_seq_len, v, at)\n")],
    "rope-before-split": [(TURN_Q + TURN_K, ""), ("wv.T\n", "wv.T\n" + WIDE)],
    "token-positions-ignored": [("token_positions[..., None, :]", "np.arange(x.shape[-2])")],
    "positions-along-heads": [(TURN_Q + TURN_K, (TURN_Q + TURN_K).replace(" at)", " token_positions)"))],
}


@pytest.fixture(scope="module")
def diagnosed():
    with diagnosing(
        "mha", CODE, ("formula", "permutation", "row-independence", "no-stale-state")
    ) as diagnose:
        yield lambda folder, *edits: diagnose(folder, write(folder / "b.toml", ATTENTION).name, *edits)


def test_a_function_that_takes_its_weights_passes(diagnosed, tmp_path):
    assert diagnosed(tmp_path) == ([], [])


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_named(diagnosed, tmp_path, fault):
    assert diagnosed(tmp_path, *FAULTS[fault])[1] == [fault]


def test_rope_alone_must_take_any_leading_axes(tmp_path):
    name = write(tmp_path / "b.toml", ROPE).name
    other, three_axes = tmp_path / "other", ("x[..., 0::2]", "x[:, :, 0::2]")
    with diagnosing("rope", CODE, ("formula",)) as diagnose:
        assert diagnose(tmp_path, name) == ([], [])
        assert diagnose(other, write(other / name, ROPE).name, three_axes)[0] == ["formula"]


def test_the_rotary_options_come_only_with_rope():
    def options(**declared):
        binding = Binding(
            "M", ["query:B,T,E"], returns=["output:B,T,E"], init={"a": "base"}, options=declared
        )
        return parse_binding(binding, load_family("mha").formula.signature).options

    assert not options().keys() & {"rope", "base", "rotary_dim", "max_positions"}
    assert len(options(rope="half")["base"]) == 3


def test_without_positions_the_queries_stand_where_align_puts_them(warm):
    family = load_family("mha")
    reference, kept = family.references["numpy"], [c for c in family.listed_checks if c.id == "gradients"]
    call = [entry for entry in reference.spec.binding.call if not entry.startswith("positions")]
    binding = msgspec.structs.replace(reference.spec.binding, call=call, options={"rope": "half"})
    spec, code = parse_binding(binding, family.formula.signature), CodeLocation(source=reference.source)
    target = Target("reference", replace(family, listed_checks=tuple(kept)), code, "attend", spec, "")
    assert fuzz_target(target, FuzzSettings(examples=22, seed=1, max_length=0), warm=warm).passed
