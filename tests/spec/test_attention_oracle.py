"""The oracle of dot-product attention agrees with ONNX's Attention and FlexAttention cases."""

import numpy as np
import pytest

from harness.calling.binding import Binding
from harness.properties.families import load_family
from harness.spec import JUDGED_AS, Case
from harness.spec.ball import RADII_ALLOWED
from harness.spec.mod import Mod

INPUTS = ("Q", "K", "V", "attn_mask", "past_key", "past_value", "nonpad_kv_seqlen")
OUTPUTS = ("Y", "present_key", "present_value", "qk_matmul_output")
OPTIONS = {
    "scale": "scale",
    "softcap": "softcap",
    "left_window_size": "window_left",
    "right_window_size": "window_right",
}
READ_ELSEWHERE = {"is_causal", "q_num_heads", "kv_num_heads", "qk_matmul_output_mode", "score_mod"}
SCORE_MODS = {
    "test_flexattention_score_mod": [("add", "score", 0.5)],
    "test_flexattention_causal_mask": [("ge", "q_idx", "kv_idx"), ("where", "%0", "score", -np.inf)],
    "test_flexattention_soft_cap": [("truediv", "score", 20), ("tanh", "%0"), ("mul", "%1", 20)],
    "test_flexattention_relative_positional": [("sub", "q_idx", "kv_idx"), ("add", "score", "%0")],
}


def cases_of(operator):
    """The name, the attributes, the arrays by name and the dtype of each."""
    onnx = pytest.importorskip("onnx")
    from onnx.backend.test.case import node

    pytest.importorskip(f"{node.__name__}.{operator.lower()}")  # which makes the cases
    for case in node._NodeTestCases:
        first, *others = case.model.graph.node
        if first.op_type == operator and not others:
            (inputs, outputs), named = case.data_sets[0], ((INPUTS, first.input), (OUTPUTS, first.output))
            names = [name for ours, theirs in named for name, used in zip(ours, theirs, strict=False) if used]
            arrays = (a if a.dtype.kind in "bi" else a.astype(float) for a in (*inputs, *outputs))
            attributes = {each.name: onnx.helper.get_attribute_value(each) for each in first.attribute}
            yield case.name, attributes, dict(zip(names, arrays, strict=True)), inputs[0].dtype.name


def by_head(array, heads):
    return array if array.ndim == 4 else array.reshape(*array.shape[:2], heads, -1).swapaxes(1, 2)


def rows_of(attributes, given, dtype):
    """Each row of the batch as a case, since each may have its own number of keys.

    With it comes the number of queries that were put first, so that ONNX's stand where it has them.
    """
    assert attributes.keys() <= {*OPTIONS, *READ_ELSEWHERE, "softmax_precision"}
    query = by_head(given["Q"], attributes.get("q_num_heads"))
    keys, values = (by_head(given[name], attributes.get("kv_num_heads")) for name in "KV")
    options = {ours: attributes[theirs] for theirs, ours in OPTIONS.items() if theirs in attributes}
    options |= {"causal": bool(attributes.get("is_causal")), "score_mod": "score_mod" in attributes}
    has_past = "past_key" in given
    extra = given["past_key"].shape[2] if has_past and keys.shape[2] != query.shape[2] else 0
    is_at_the_end = "nonpad_kv_seqlen" in given or (has_past and not extra)
    options["align"] = "bottom_right" if is_at_the_end else "top_left"
    if has_past:
        keys = np.concatenate([given["past_key"], keys], 2)
        values = np.concatenate([given["past_value"], values], 2)
    by_query, length = {"query": query}, keys.shape[2]
    if (mask := given.get("attn_mask")) is not None:
        mask = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        mask = np.pad(
            mask, [(0, 0)] * (mask.ndim - 1) + [(0, length - mask.shape[-1])], constant_values=-np.inf
        )
        mask = np.broadcast_to(mask, (*query.shape[:3], length))
        by_query |= {"pair_mask": mask > -np.inf, "bias": np.nan_to_num(mask, neginf=0)}
    by_query = {n: np.pad(a, [(0, 0), (0, 0), (extra, 0), (0, 0)], "edge") for n, a in by_query.items()}
    for row, end in enumerate(given.get("nonpad_kv_seqlen", [length] * len(query))):
        arrays = {name: a[[row], ..., : None if name == "query" else end] for name, a in by_query.items()}
        arrays |= {"keys": keys[[row], :, :end], "values": values[[row], :, :end]}
        sizes = dict(zip("BHTD", arrays["query"].shape, strict=True)) | {"S": int(end), "Dv": values.shape[3]}
        sizes |= {"Hkv": keys.shape[1], "G": query.shape[1] // keys.shape[1]}
        yield Case(sizes, arrays, options, dtype), extra


def largest_error(formula, attributes, given, dtype):
    """In radii, over the result and any scores or weights that the case returns."""
    errors, mode = [], attributes.get("qk_matmul_output_mode", 0)
    for row, (case, extra) in enumerate(rows_of(attributes, given, dtype)):
        truth = formula.oracle(case, JUDGED_AS[dtype])
        errors.append(truth["context"][:, :, extra:].distance(by_head(given["Y"], case.sizes["H"])[[row]]))
        if "qk_matmul_output" not in given:
            continue
        theirs = given["qk_matmul_output"][[row], ..., : case.sizes["S"]]
        if mode < 2:  # before the bias, and with 0 before the cap too
            bare = case.without("bias").with_options(softcap=case.option("softcap") if mode else None)
            truth = formula.oracle(bare, JUDGED_AS[dtype])
        ours = truth["weights" if mode == 3 else "scores"][:, :, extra:]
        if mode == 2:
            readable = formula.readable(case)[:, :, extra:]
            assert np.array_equal(readable, theirs > -np.inf)
            theirs = np.where(readable, theirs, ours.value)
        errors.append(ours.distance(theirs))
    return max(error.max() for error in errors)


def test_every_attention_case():
    formula = load_family("sdpa").formula
    errors = {name: largest_error(formula, *rest) for name, *rest in cases_of("Attention")}
    assert len(errors) >= 93
    assert {name: error for name, error in errors.items() if not error <= RADII_ALLOWED} == {}


def test_every_flex_attention_case_without_a_prob_mod():
    errors = {}
    for name, attributes, *rest in cases_of("FlexAttention"):
        if "prob_mod" not in attributes:
            binding = Binding("", [], score_mod=Mod(tuple(SCORE_MODS[name])) if name in SCORE_MODS else "")
            errors[name] = largest_error(load_family("sdpa").for_binding(binding).formula, attributes, *rest)
    assert len(errors) >= 10
    assert {name: error for name, error in errors.items() if not error <= RADII_ALLOWED} == {}
