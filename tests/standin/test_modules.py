"""Module, the layers, the generator, and the rules that let a student's files replace ours."""

import ast
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from standin.engine import PCG32, ROOT, F, Linear, Module, Sequential, Tanh, Tensor

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


class Net(Module):
    def __init__(self):
        super().__init__()
        self.body = Sequential(Linear(2, 3), Tanh(), Linear(3, 1, bias=False))
        self.gain = Tensor([2], requires_grad=True)
        self.constant = Tensor([1])

    def forward(self, x):
        return self.body(x) * self.gain


def test_own_parameters_come_first_then_children_in_order():
    net = Net()
    assert list(net.state_dict()) == ["gain", "body.0.weight", "body.0.bias", "body.2.weight"]
    assert [name for name, _ in net.named_modules()] == ["", "body", "body.0", "body.1", "body.2"]
    net.gain = None
    del net.body
    assert not list(net.parameters())


def test_the_constructor_must_run_first():
    with pytest.raises(AttributeError, match="super"):
        Net.__new__(Net).size = 1


def test_calling_runs_the_layers_and_zero_grad_forgets():
    net, x = Net(), np.array([[1.0, -2.0]])
    gain, first, _, last = net.state_dict().values()
    y = net(x)
    np.testing.assert_allclose(y.data, np.tanh(x @ first.T) @ last.T * gain, rtol=1e-5)
    F.sum(y).backward()
    assert all(p.grad.shape == p.shape for p in net.parameters())
    net.zero_grad()
    assert all(p.grad is None for p in net.parameters())


def test_modes_reach_every_descendant():
    net = Net()
    assert net.training
    assert not any(module.training for _, module in net.eval().named_modules())
    assert all(module.training for _, module in net.train().named_modules())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_state_is_copied_out_and_written_in_place(dtype):
    net = Net()
    array = net.gain.data = net.gain.data.astype(dtype)
    net.state_dict()["gain"][:] = 9
    assert array == [2]
    net.load_state_dict({"gain": [0.1], "unknown": 1}, strict=False)
    assert net.gain.data is array
    assert array == [dtype(0.1)]


@pytest.mark.parametrize(
    ("error", "state"),
    [
        (KeyError, {"weight": [[7]]}),
        (KeyError, {"weight": [[7]], "bias": [7], "extra": [7]}),
        (ValueError, {"weight": [[7]], "bias": 7}),
    ],
)
def test_a_bad_state_writes_nothing(error, state):
    layer = Linear(1, 1)
    with pytest.raises(error):
        layer.load_state_dict(state)
    assert layer.weight.data == Linear(1, 1).weight.data


def test_linear_starts_normal_with_zero_bias():
    layer = Linear(100, 200)
    z = layer.weight.data * 10
    assert (z.shape, z.dtype, layer.bias.data.tolist()) == ((200, 100), np.float32, [0] * 200)
    assert (z.mean(), z.std(), (abs(z) < 1).mean()) == pytest.approx((0, 1, 0.683), abs=0.02)
    assert Linear(1, 1, bias=False).bias is None


def test_linear_needs_only_uniform():
    bare = SimpleNamespace(uniform=PCG32(0).substream("init").uniform)
    assert np.array_equal(Linear(4, 3, rng=bare).weight.data, Linear(4, 3).weight.data)


@pytest.mark.parametrize(
    "call",
    [
        lambda: Linear(0, 1),
        lambda: Linear(2, 1)(Tensor(np.ones((2, 3)))),
        lambda: PCG32(0).below(0),
        lambda: PCG32(0).uniforms(-1),
    ],
)
def test_bad_sizes_are_refused(call):
    with pytest.raises(ValueError):
        call()


def test_known_outputs():
    assert PCG32(0).next_u32() == 1203932051
    rng = PCG32(42, 54)
    assert [rng.next_u32() for _ in range(3)] == [0xA15C02B7, 0x7B47F409, 0xBA1D3330]


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**64), st.integers(0, 2**64), st.lists(st.integers(0, 70), min_size=2, max_size=4))
def test_jumping_ahead_equals_stepping(seed, seq, counts):
    jumping, stepping = PCG32(seed, seq), PCG32(seed, seq)
    for n in counts:
        assert jumping.uniforms(n).tolist() == [stepping.uniform() for _ in range(n)]


def test_below_is_even_for_a_bound_that_does_not_divide_the_range():
    rng = PCG32(3)
    thirds = np.bincount([rng.below(3 * 2**30) >> 30 for _ in range(3000)])
    assert thirds == pytest.approx([1000] * 3, abs=100)


def test_a_substream_depends_on_seed_and_purpose_alone():
    used = PCG32(0)
    used.uniforms(5)
    assert used.substream("a").next_u32() == PCG32(0).substream("a").next_u32()
    streams = [PCG32(0), used.substream("a"), used.substream("b"), PCG32(1).substream("a")]
    assert len({rng.next_u32() for rng in streams}) == 4


def test_modules_share_only_public_names_in_a_namespace_package():
    assert not list(ROOT.rglob("__init__.py"))
    nodes = [node for path in ROOT.rglob("*.py") for node in ast.walk(ast.parse(path.read_text()))]
    froms = [node for node in nodes if isinstance(node, ast.ImportFrom)]
    plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {name.partition(".")[0] for name in plain + [node.module for node in froms]}
    assert packages - sys.stdlib_module_names == {"numpy", "tinyllm"}
    assert not [alias.name for node in froms for alias in node.names if alias.name.startswith("_")]
