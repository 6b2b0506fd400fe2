"""The oracle of linear attention agrees with code that we did not write: ONNX's cases, and fla-core."""

import runpy
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from harness.spec import JUDGED_AS, Case, Gradient
from harness.spec.ball import RADII_ALLOWED
from harness.spec.families.linear_attention import FORMULA


def truth(arrays, dtype="float32", scale=None, upstream=None):
    """Of arrays in our layout, for however many tokens they hold."""
    (batch, heads, length, width), shared = arrays["query"].shape, arrays["keys"].shape[1]
    sizes = {"B": batch, "T": length, "S": length, "D": width, "Dv": arrays["values"].shape[-1]}
    sizes |= {"Hkv": shared, "G": heads // shared, "Gv": arrays["values"].shape[1] // shared}
    options = {"feature_map": "identity", "causal": True, "scale": scale}
    arrays = {name: array.astype(float) for name, array in arrays.items()}
    case = Case(FORMULA.signature.with_products(sizes), arrays, options, dtype, upstream=upstream or {})
    return FORMULA.oracle(case, JUDGED_AS[dtype])


def assert_within(ball, got, what):
    assert got.shape == ball.value.shape, what
    assert ball.distance(got.astype(float)).max(initial=0) <= RADII_ALLOWED, what


def by_head(array, heads):
    batch, length, width = array.shape
    return array.reshape(batch, length, heads, width // heads).swapaxes(1, 2)


def from_onnx(given, attributes):
    shared = attributes["kv_num_heads"]
    states = attributes.get("v_num_heads") or shared
    arrays = {
        "query": by_head(given["query"], attributes["q_num_heads"]),
        "keys": by_head(given["key"], shared),
        "values": by_head(given["value"], states),
    }
    if "decay" in given:
        decay = by_head(given["decay"], states)
        arrays |= {"gate": decay[..., 0]} if decay.shape[-1] == 1 else {"channel_gate": decay}
    if "beta" in given:
        arrays["beta"] = np.broadcast_to(given["beta"].mT, arrays["values"].shape[:3])
    return arrays | ({"initial_state": given["past_state"]} if "past_state" in given else {})


def test_every_case_of_onnx():
    onnx = pytest.importorskip("onnx")
    from onnx.backend.test.case import node

    pytest.importorskip("onnx.backend.test.case.node.linear_attention")  # which makes the cases
    cases = [c for c in node._NodeTestCases if [n.op_type for n in c.model.graph.node] == ["LinearAttention"]]
    assert len(cases) >= 25
    for case in cases:
        (inputs, (output, state, *each_state)), graph = case.data_sets[0], case.model.graph
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in graph.node[0].attribute}
        arrays = from_onnx(dict(zip((i.name for i in graph.input), inputs, strict=True)), attributes)
        dtype, scale = output.dtype.name, attributes.get("scale") or None
        found = truth(arrays, dtype, scale)
        assert_within(found["context"], by_head(output, found["context"].value.shape[1]), case.name)
        assert_within(found["final_state"], state, case.name)
        for length, then in enumerate(each_state[0].swapaxes(0, 1) if each_state else (), 1):
            cut = {name: a if name == "initial_state" else a[:, :, :length] for name, a in arrays.items()}
            assert_within(truth(cut)["final_state"], then, case.name)


@pytest.mark.skipif(not find_spec("fla"), reason="needs fla-core")
@pytest.mark.parametrize(
    ("folder", "function", "further"),
    [
        ("delta_rule", "delta_rule_recurrence", ("beta", "initial_state")),
        ("delta_rule", "delta_rule_chunkwise", ("beta",)),
        ("gated_delta_rule", "naive_recurrent_gated_delta_rule", ("beta", "gate", "initial_state")),
        ("gated_delta_rule", "naive_chunk_gated_delta_rule", ("gate", "beta", "initial_state")),
        ("kda", "naive_recurrent_kda", ("channel_gate", "beta", "initial_state")),
        ("gla", "naive_recurrent_gla", ("channel_gate", "initial_state")),
    ],
)
def test_flas_naive_forms_and_their_gradients(folder, function, further):
    torch = pytest.importorskip("torch")
    # By path, since the package imports Triton.
    home = Path(find_spec("fla").submodule_search_locations[0])
    naive = runpy.run_path(str(home / "ops" / folder / "naive.py"))[function]
    random, tokens = np.random.default_rng(0), (2, 3, 96)
    keys = random.standard_normal((*tokens, 8))
    drawn = {
        "query": random.standard_normal((*tokens, 8)),
        "keys": keys / np.linalg.norm(keys, axis=-1, keepdims=True),
        "values": random.standard_normal((*tokens, 5)),
        "beta": random.random(tokens),
        "gate": -0.1 * random.random(tokens),
        "channel_gate": -0.1 * random.random((*tokens, 8)),
        "initial_state": random.standard_normal((2, 3, 8, 5)),
    }
    arrays = {name: drawn[name].astype(np.float32) for name in ("query", "keys", "values", *further)}
    leaves = {name: torch.tensor(array, requires_grad=True) for name, array in arrays.items()}
    order = (1, 1) if folder == "delta_rule" else (1, 2)  # the others have the tokens before the heads
    positional = [leaf.transpose(*order) for name, leaf in leaves.items() if name != "initial_state"]
    carried = (
        {"initial_state": leaves["initial_state"], "output_final_state": True}
        if len(leaves) > len(positional)
        else {}
    )
    context, state = naive(*positional, **carried)
    results = {"context": context.transpose(*order), "final_state": state}
    upstream = {name: torch.randn(each.shape, generator=torch.Generator()) for name, each in results.items()}
    torch.autograd.backward(list(results.values()), list(upstream.values()))

    found = truth(arrays, upstream={name: fed.double().numpy() for name, fed in upstream.items()})
    for key, tensor in (results | {Gradient(name): leaf.grad for name, leaf in leaves.items()}).items():
        assert_within(found[key], tensor.detach().numpy(), key)
        np.testing.assert_allclose(tensor.detach(), found[key].value, rtol=1e-4, atol=1e-4)
