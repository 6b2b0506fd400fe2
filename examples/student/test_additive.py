"""The same student's tests. They are right, and too few."""

import numpy as np
from tinyllm.autograd.tensor import Tensor
from tinyllm.seq2seq.additive import AdditiveAttention, length_mask


def test_it_is_the_formula():
    layer, random = AdditiveAttention(2, 3, 4), np.random.default_rng(0)
    layer.load_state_dict({name: random.normal(size=w.shape) for name, w in layer.state_dict().items()})
    W, U, b, v = layer.state_dict().values()
    query, keys = random.normal(size=(2, 2)), random.normal(size=(2, 3, 3))
    mask = np.array([[True, True, True], [True, True, False]])
    shares = np.exp(np.tanh((query @ W.T)[:, None] + keys @ U.T + b) @ v[0]) * mask
    expected = shares / shares.sum(1, keepdims=True)
    context, weights = layer(Tensor(query), Tensor(keys), mask)
    np.testing.assert_allclose(weights.data, expected, atol=1e-5)
    np.testing.assert_allclose(context.data, np.einsum("bs,bsd->bd", expected, keys), atol=1e-5)


def test_length_mask():
    assert length_mask([2, 0], 3).tolist() == [[True, True, False], [False, False, False]]
