"""The stand-in's functions on plain arrays, and its smaller layers, beside torch and known values."""

import math
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from standin.engine import PCG32, ROOT, Tensor, activations, gradcheck, init, layers, rv, stable, vjp
from torch.nn import functional

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
X, G, W = (np.random.default_rng(n).normal(size=shape) for n, shape in enumerate([(2, 3, 4), (2, 3, 4), 4]))


def gradients(function, seed, *arrays):
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    return [grad.numpy() for grad in torch.autograd.grad(function(*leaves), leaves, torch.tensor(seed))]


def close(got, wanted):
    for one, other in zip(got, wanted, strict=True):
        np.testing.assert_allclose(one, np.asarray(other), 1e-8, 1e-9, strict=True)


@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        *((name, getattr(functional, name)) for name in ("sigmoid", "tanh", "relu", "softplus", "silu")),
        ("gelu_erf", functional.gelu),
        ("gelu_tanh", torch.nn.GELU("tanh")),
    ],
)
def test_activations(name, theirs):
    x = np.array([-1000, -3, -0.5, 0, 0.5, 3, 1000])
    ours = getattr(activations, name), getattr(activations, f"d{name}")
    close([each(x) for each in ours], [theirs(torch.tensor(x)), *gradients(theirs, np.ones(7), x)])
    assert {each(x.astype(np.float32)).dtype.name for each in ours} == {"float32"}


@pytest.mark.parametrize("axis", [0, -1])
def test_softmax_and_its_gradients(axis):
    for name in ("softmax", "log_softmax", "logsumexp"):
        close([getattr(stable, name)(X * 900, axis)], [getattr(torch, name)(torch.tensor(X * 900), axis)])
    close([vjp.softmax_vjp(G, stable.softmax(X, axis), axis)], gradients(lambda x: x.softmax(axis), G, X))
    logs = stable.log_softmax(X, axis)
    close([vjp.log_softmax_vjp(G, logs, axis)], gradients(lambda x: x.log_softmax(axis), G, X))


def test_a_row_with_nothing_to_read_gives_zeros():
    x = np.array([[-np.inf, -np.inf], [0, -np.inf]], np.float32)
    close([stable.softmax(x)], [np.array([[0, 0], [1, 0]], np.float32)])
    assert stable.logsumexp(x).tolist() == [-np.inf, 0]


def test_careful_sums_keep_what_a_plain_one_loses():
    x = np.array([1, *[2.0**-25] * 1023], np.float32)
    assert np.cumsum(x)[-1] == 1
    assert [stable.kahan_sum(x), stable.pairwise_sum(x)] == pytest.approx([math.fsum(x)] * 2, abs=2e-7)
    assert [stable.pairwise_sum([]), stable.pairwise_sum([1.0, 2, 4])] == [0, 7]


def test_backward_passes():
    b = np.arange(16.0).reshape(4, 4)
    close(vjp.matmul_vjp(G, X, b), gradients(torch.matmul, G, X, b))
    close([vjp.unbroadcast(G, (3, 1))], gradients(lambda x: x.expand(2, 3, 4), G, np.ones((3, 1))))
    rstd = (X.var(-1, keepdims=True) + 1e-5) ** -0.5
    ours = vjp.layernorm_vjp(G, (X - X.mean(-1, keepdims=True)) * rstd, rstd, W)
    close(ours, gradients(lambda x, *rest: functional.layer_norm(x, [4], *rest), G, X, W, W))
    ours = vjp.rmsnorm_vjp(G, X, ((X * X).mean(-1) + 0.1) ** -0.5, W)
    close(ours, gradients(lambda x, w: functional.rms_norm(x, [4], w, 0.1), G, X, W))
    targets = torch.tensor([3, -100, 0])
    wanted = gradients(lambda x: functional.cross_entropy(x, targets), np.array(1.0), X[0])
    close([vjp.cross_entropy_vjp(X[0], targets.numpy())], wanted)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("xavier_uniform", {"gain": 2}),
        ("xavier_normal", {"gain": 2}),
        ("kaiming_uniform", {"mode": "fan_in", "nonlinearity": "tanh"}),
        ("kaiming_normal", {"mode": "fan_out", "nonlinearity": "leaky_relu"}),
    ],
)
def test_starting_weights_are_distributed_as_torchs(name, arguments):
    shape, levels, seeded = (100, 25, 4), [0.02, 0.25, 0.5, 0.75, 0.98], torch.Generator().manual_seed(0)
    theirs = getattr(torch.nn.init, f"{name}_")(torch.empty(shape), **arguments, generator=seeded).numpy()
    ours = getattr(init, name)(shape, *arguments.values(), SimpleNamespace(uniform=PCG32(1).uniform))
    assert (ours.shape, ours.dtype) == (shape, np.float32)
    assert np.quantile(ours, levels) == pytest.approx(
        np.quantile(theirs, levels), abs=float(theirs.std()) / 10
    )
    assert np.array_equal(ours, getattr(init, name)(shape, *arguments.values(), PCG32(1)))
    assert np.array_equal(getattr(init, name)((2, 2)), getattr(init, name)((2, 2)))


def test_known_values():
    assert (rv.expectation([1, 5], [0.75, 0.25]), rv.variance([1, 5], [0.75, 0.25])) == (2, 3)
    assert rv.box_muller(1 - math.exp(-2), 0.25) == pytest.approx((0, 2))
    assert rv.normal(PCG32(0), 3).shape == (3,)
    assert init.scaled_residual_std(0.02, 8) == 0.005


def test_gradcheck_points_at_the_wrong_element():
    def checked(d_w):
        return gradcheck.gradcheck(lambda x, w: (x * x * w).sum(), [X, W], [2 * X * W, d_w])

    right = (X * X).sum((0, 1))
    assert checked(right).ok
    for slip in (0.01, np.nan, np.inf):
        report = checked(right + np.array([0, 0, slip, 0]))
        assert (bool(report), report.ok, report.worst_input, report.worst_index) == (False, False, 1, (2,))


def test_gradcheck_all_fails_only_an_operation_that_is_broken():
    script = """
import tinyllm.autograd.functional as F
F.tanh = lambda x, right=F.tanh: right(x) + x - x.detach()
reports = F.gradcheck_all()
print(len(reports), *(name for name in reports if not reports[name].ok))"""
    assert subprocess.check_output([sys.executable, "-Bc", script], cwd=ROOT, text=True) == "25 tanh\n"


def test_shuffles_are_even_and_a_state_repeats_them():
    rng = PCG32(3)

    def shuffled(xs):
        rng.shuffle(xs)
        return tuple(np.ravel(xs))

    counts = Counter(shuffled([0, 1, 2]) for _ in range(1200))
    assert list(counts.values()) == pytest.approx([200] * 6, abs=45)
    state, first = rng.state(), shuffled(np.arange(20).reshape(10, 2))
    assert sorted(first) == list(range(20)) != list(first)
    rng = PCG32(4, 5)
    rng.set_state(state)
    assert shuffled(np.arange(20).reshape(10, 2)) == first


def test_dropout_acts_in_training_only_and_a_list_registers_its_modules():
    stack = layers.ModuleList([layers.Dropout(0.75, PCG32(0))]).append(layers.Linear(1, 1))
    assert (list(stack.state_dict()), len(stack), list(stack)[1]) == (["1.weight", "1.bias"], 2, stack[-1])
    x = Tensor(np.ones(1000), requires_grad=True)
    (y := stack[0](x)).backward(np.ones(1000))
    assert (set(y.data), y.data.mean()) == ({0, 4}, pytest.approx(1, abs=0.2))
    assert np.array_equal(x.grad, y.data)
    assert np.array_equal(stack.eval()[0](x).data, x.data)


@pytest.mark.parametrize(
    "call",
    [
        lambda: init.xavier_uniform((3,)),
        lambda: init.kaiming_normal((2, 2), "in"),
        lambda: rv.expectation([1, 2], [0.5, 0.6]),
        lambda: vjp.unbroadcast(X, (2, 4)),
        lambda: vjp.cross_entropy_vjp(X[0], [0, 1, 4]),
        lambda: gradcheck.gradcheck(np.sum, [X], [W]),
        lambda: layers.LayerNorm(1)(Tensor(X)),
        lambda: PCG32(0).set_state((1, 2)),
    ],
)
def test_bad_arguments_are_refused(call):
    with pytest.raises(ValueError, match=r"\w+ \w+"):
        call()
