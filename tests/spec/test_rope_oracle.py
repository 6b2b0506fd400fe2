"""The oracle of RoPE agrees with every one of ONNX's cases of RotaryEmbedding."""

import numpy as np
import pytest

from harness.spec import Case
from harness.spec.ball import RADII_ALLOWED, Ball
from harness.spec.blocks import rotary
from harness.spec.families.rope import FORMULA
from harness.spec.precision import SINGLE


@pytest.fixture(scope="module")
def cases():
    """The inputs, the attributes and the output of each."""
    onnx = pytest.importorskip("onnx")
    from onnx.backend.test.case import node

    pytest.importorskip("onnx.backend.test.case.node.rotaryembedding")  # which makes the cases
    found = []
    for case in node._NodeTestCases:
        if [each.op_type for each in case.model.graph.node] == ["RotaryEmbedding"]:
            attributes = {
                a.name: onnx.helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute
            }
            inputs, (output,) = case.data_sets[0]
            found.append((inputs, attributes, output))
    assert len(found) >= 8
    return found


def assert_agrees(x, positions, attributes, output, pairs):
    """Pair k has the frequency 2^-k."""
    if x.ndim == 3:
        x, output = (a.reshape(*a.shape[:2], attributes["num_heads"], -1).swapaxes(1, 2) for a in (x, output))
    options = {
        "layout": "interleaved" if attributes.get("interleaved") else "half",
        "rotary_dim": attributes.get("rotary_embedding_dim") or "D",
        "base": 2.0**pairs,
    }
    case = Case(dict(zip("BHSD", x.shape, strict=True)), {"x": x, "positions": positions}, options)
    assert FORMULA.oracle(case, SINGLE)["rotated"].distance(output).max() <= RADII_ALLOWED


def rows_of(table, given):
    """Without positions, each token has its own row of the table."""
    return given[0] if given else np.arange(table[..., 0].size).reshape(table.shape[:2])


def test_with_their_own_tables(cases, monkeypatch):
    """Those hold random numbers, so they take the place of the oracle's cosines and sines."""
    for (x, cos, sin, *given), attributes, output in cases:

        def waves(at, frequency, drift, precision, cos=cos, sin=sin):
            pair = np.round(-np.log2(np.abs(frequency) + (frequency == 0))).astype(int)
            cosines, sines = (table.reshape(-1, table.shape[-1])[at, pair] for table in (cos, sin))
            tables = np.where(frequency == 0, 1, cosines), np.sign(frequency) * sines
            return (Ball.exact(table, precision) for table in tables)

        monkeypatch.setattr(rotary, "waves", waves)
        assert_agrees(x, rows_of(cos, given), attributes, output, cos.shape[-1])


def test_with_tables_of_real_angles(cases):
    from onnx.reference.ops.op_rotary_embedding import rotary_embedding

    for (x, table, _, *given), attributes, _ in cases:
        row, pair = np.divmod(np.arange(table.size).reshape(table.shape), table.shape[-1])
        output = rotary_embedding(x, np.cos(row / 2**pair), np.sin(row / 2**pair), *given, **attributes)
        assert_agrees(x, rows_of(table, given), attributes, output, table.shape[-1])
