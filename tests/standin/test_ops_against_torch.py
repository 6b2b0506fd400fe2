"""Every operation's value, dtype and gradients equal torch's."""

import operator

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from standin.engine import F, Linear, Tensor, layers

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
quick = settings(max_examples=25, derandomize=True, deadline=None, database=None)
shapes = npst.array_shapes(min_dims=1, max_dims=3, max_side=4)
rngs = st.integers(0, 2**16).map(np.random.default_rng)


def agree(ours, theirs, *arrays):
    for dtype, tolerance in (np.float64, 1e-10), (np.float32, 2e-4):
        inputs = [Tensor(array, True, dtype) for array in arrays]
        twins = [torch.tensor(x.data, requires_grad=True) for x in inputs]
        result, expected = ours(*inputs), theirs(*twins)
        seed = np.random.default_rng(0).normal(size=expected.shape)
        result.backward(seed)
        expected.backward(torch.tensor(seed, dtype=expected.dtype))
        wanted = [expected.detach(), *(x.grad for x in twins)]
        for got, want in zip([result.data, *(x.grad for x in inputs)], wanted, strict=True):
            assert isinstance(got, np.ndarray)
            np.testing.assert_allclose(got, want.numpy(), tolerance, tolerance, equal_nan=False, strict=True)


def some_axis(shape, rng):
    return int(rng.integers(-len(shape), len(shape)))


ELEMENTWISE = {
    "exp": (F.exp, torch.exp),
    "log": (lambda x: F.log(x * x + 0.1), lambda x: torch.log(x * x + 0.1)),
    "tanh": (F.tanh, torch.tanh),
    "sigmoid": (F.sigmoid, torch.sigmoid),
    "steep sigmoid": (lambda x: F.sigmoid(x * 200), lambda x: torch.sigmoid(x * 200)),
    "relu": (F.relu, torch.relu),
    "silu": (F.silu, torch.nn.functional.silu),
    "gelu": (F.gelu, torch.nn.functional.gelu),
    "gelu tanh": (lambda x: F.gelu(x, "tanh"), lambda x: torch.nn.functional.gelu(x, approximate="tanh")),
    "minus": (operator.neg, operator.neg),
    "powers": (lambda x: x**3 + x**0 + (x * x + 1) ** -0.5,) * 2,
    "numbers": (lambda x: (1 + x) * 2 - 3 / (x * x + 1) + (2 - x) / 4 + 0.5 * x,) * 2,
}


@pytest.mark.parametrize("name", ELEMENTWISE)
@quick
@given(npst.array_shapes(min_dims=0, max_dims=3, max_side=3), rngs)
def test_elementwise(name, shape, rng):
    agree(*ELEMENTWISE[name], rng.normal(size=shape).round(1))


def agree_with_either_side_plain(op, a, b):
    agree(op, op, a, b)
    agree(lambda x: op(x, b), lambda x: op(x, x.new_tensor(b)), a)
    agree(lambda y: op(a, y), lambda y: op(y.new_tensor(a), y), b)


@pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul, operator.truediv])
@quick
@given(npst.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, max_side=3), rngs)
def test_arithmetic_broadcasts(op, drawn, rng):
    agree_with_either_side_plain(op, *(rng.uniform(0.5, 2, shape) for shape in drawn.input_shapes))


@pytest.mark.parametrize("left", [(3,), (2, 3), (3, 3), (4, 2, 3), (5, 1, 1, 3)])
@pytest.mark.parametrize("right", [(3,), (3, 2), (3, 3), (4, 3, 1), (1, 3, 2)])
def test_matmul(left, right):
    rng = np.random.default_rng(1)
    a, b = rng.normal(size=left), rng.normal(size=right)
    agree_with_either_side_plain(operator.matmul, a, b)
    agree(F.matmul, torch.matmul, a, b)
    agree(lambda y: F.matmul(a, y), lambda y: y.new_tensor(a) @ y, b)


@pytest.mark.parametrize("name", ["sum", "mean", "max", "var"])
@quick
@given(shapes, rngs, st.booleans(), st.data())
def test_reductions(name, shape, rng, keepdims, data):
    axis = data.draw(st.sampled_from([None, some_axis(shape, rng), tuple({0, len(shape) - 1})]))
    dims = tuple(range(len(shape))) if axis is None else axis
    theirs = {"max": torch.amax, "var": lambda *a, **k: torch.var(*a, **k, correction=0)}
    agree(
        lambda x: getattr(F, name)(x, axis=axis, keepdims=keepdims),
        lambda x: theirs.get(name, getattr(torch, name))(x, dims, keepdim=keepdims),
        rng.integers(-1, 2, shape),  # few values, so that maxima tie
    )


def test_corrected_variance():
    agree(lambda x: F.var(x, 1, correction=1), lambda x: x.var(1), np.arange(6).reshape(2, 3) ** 2)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "logsumexp"])
@quick
@given(shapes, rngs, st.sampled_from([0, 300, -300]))
def test_softmax_family(name, shape, rng, offset):
    axis, x = some_axis(shape, rng), rng.normal(size=shape) + offset
    agree(lambda x: getattr(F, name)(x, axis=axis), lambda x: getattr(torch, name)(x, axis), x)


@quick
@given(shapes, rngs)
def test_rearranging(shape, rng):
    x, y = rng.normal(size=(2, *shape))
    a, b = some_axis(shape, rng), some_axis(shape, rng)
    dims = [int(dim) - len(shape) * (dim == 0) for dim in rng.permutation(len(shape)).tolist()]
    agree(lambda x: F.reshape(x, (-1, 1)), lambda x: x.reshape(-1, 1), x)
    agree(lambda x: F.transpose(x, a, b), lambda x: x.transpose(a, b), x)
    agree(lambda x: F.permute(x, dims), lambda x: x.permute(dims), x)
    agree(lambda *xs: F.stack(xs, axis=a), lambda *xs: torch.stack(xs, a), x, y)
    agree(lambda *xs: F.concat(xs, axis=a), lambda *xs: torch.cat(xs, a), x, y.repeat(2, a), y)


@quick
@given(npst.mutually_broadcastable_shapes(num_shapes=3, max_dims=3, max_side=3), rngs)
def test_selection(drawn, rng):
    c, a, b = (rng.normal(size=shape) for shape in drawn.input_shapes)
    pick, whole = torch.tensor(c > 0), rng.normal(size=drawn.result_shape)
    agree(lambda a, b: F.where(c > 0, a, b), lambda a, b: torch.where(pick, a, b), a, b)
    agree(lambda b: F.where(c > 0, 2.0, b), lambda b: torch.where(pick, 2.0, b), b)
    agree(lambda x: F.masked_fill(x, c > 0, -7.0), lambda x: x.masked_fill(pick, -7.0), whole)


@quick
@given(shapes, rngs, st.data())
def test_any_index(shape, rng, data):
    x = rng.normal(size=shape)
    basic = npst.basic_indices(shape, allow_newaxis=True)
    index = data.draw(basic | npst.integer_array_indices(shape) | st.sampled_from([x > 0, [0, 0, -1]]))
    flat = torch.tensor(np.arange(x.size).reshape(shape)[index].copy())  # torch has no negative steps
    agree(lambda x: x[index], lambda x: x.take(flat), x)


@quick
@given(shapes, rngs)
def test_lookups(shape, rng):
    axis = some_axis(shape, rng)
    idx = rng.integers(shape[axis], size=shape).repeat(2, axis)
    ids, x, table = torch.tensor(idx), rng.normal(size=shape), rng.normal(size=(4, 2))
    agree(lambda x: F.gather(x, idx, axis), lambda x: x.gather(axis, ids), x)
    agree(lambda w: F.embedding(w, idx), lambda w: torch.nn.functional.embedding(ids, w), table)


@quick
@given(shapes, rngs)
def test_linear(shape, rng):
    def ours(x, weight, bias):
        layer = Linear(shape[-1], 3)
        layer.weight, layer.bias = weight, bias
        return layer(x)

    agree(ours, torch.nn.functional.linear, *(rng.normal(size=size) for size in (shape, (3, shape[-1]), 3)))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (layers.ReLU(), torch.nn.ReLU()),
        (layers.GELU(), torch.nn.GELU()),
        (layers.GELU("tanh"), torch.nn.GELU("tanh")),
    ],
)
def test_activation_layers(ours, theirs):
    agree(ours, theirs, np.linspace(-3, 3, 8))


def test_layer_norm():
    def ours(x, weight, bias):
        layer = layers.LayerNorm(4, eps=0.1)
        assert {k: v.tolist() for k, v in layer.state_dict().items()} == {"weight": [1] * 4, "bias": [0] * 4}
        layer.weight, layer.bias = weight, bias
        return layer(x)

    arrays = (np.random.default_rng(n).normal(size=shape) for n, shape in enumerate([(2, 3, 4), 4, 4]))
    agree(ours, lambda x, weight, bias: torch.nn.functional.layer_norm(x, [4], weight, bias, 0.1), *arrays)


def test_embedding_layer():
    ids = [[2, 0], [2, 2]]

    def ours(weight):
        layer = layers.Embedding(3, 2)
        assert [(name, p.shape) for name, p in layer.named_parameters()] == [("weight", (3, 2))]
        layer.weight = weight
        return layer(ids)

    agree(ours, lambda weight: weight[torch.tensor(ids)], np.arange(6.0).reshape(3, 2))
