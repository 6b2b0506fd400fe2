"""An option that a family gains changes no binding that was written before."""

import pytest

from harness.base.expressions import evaluate
from harness.calling.binding import Binding
from harness.calling.parsing import parse_binding
from harness.properties.families import load_family

SIGNATURE = load_family("mha").formula.signature


def options_of(more=(), returns=(), **keys):
    binding = Binding("Layer", ["query:B,T,E", *more], returns=["output:B,T,E", *returns], **keys)
    return parse_binding(binding, SIGNATURE).options


@pytest.mark.parametrize("name", SIGNATURE.opt_in)
def test_a_text_in_init_or_a_carried_name_is_not_taken_for_it(name):
    assert evaluate(name, options_of(init={"kind": name})) == name
    assert name not in options_of([name], [name])


@pytest.mark.parametrize("name", SIGNATURE.opt_in)
def test_it_is_tried_once_it_is_passed_or_declared(name):
    values = SIGNATURE.options[name]
    needed = ["cu_seqlens", "cu_seqlens_k", "keys:B,S,E", "keep_mask:B,S"] * (name == "packed")
    assert options_of([f"{name}={name}", *needed])[name] == values
    assert options_of(needed, init={"kind": name}, options={name: [*values[1:]]})[name] == values[1:]


@pytest.mark.parametrize(("train", "is_a_rate"), [(False, False), (True, True)])
def test_dropout_in_the_init_of_sdpa_is_a_text_unless_the_binding_trains(train, is_a_rate):
    call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv"]
    binding = Binding("Layer", call, returns=["context:B,H,T,Dv"], init={"kind": "dropout"}, train=train)
    assert ("dropout" in parse_binding(binding, load_family("sdpa").formula.signature).options) == is_a_rate
