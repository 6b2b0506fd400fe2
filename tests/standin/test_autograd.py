"""What the contract says of Tensor and the ops, where torch is no guide."""

import numpy as np
import pytest
from standin.engine import PCG32, F, Tensor, from_op, is_grad_enabled, no_grad

pytestmark = pytest.mark.filterwarnings("error")


def leaf(*values):
    return Tensor(values, requires_grad=True)


def test_constructor_copies_into_float32():
    source = np.ones((2, 3), np.float32)
    x = Tensor(source)
    assert not np.shares_memory(x.data, source)
    assert (x.shape, x.ndim, len(x), x.grad, x.requires_grad) == ((2, 3), 2, 2, None, False)
    assert Tensor(np.ones(1)).dtype == np.float32
    assert Tensor([1], dtype=np.float64).dtype == np.float64


def test_surface_is_no_wider_than_the_course():
    public = " ".join(name for name in dir(leaf(1)) if not name.startswith("_"))
    assert public == "backward data detach dtype grad ndim numpy requires_grad shape"


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (ValueError, lambda: Tensor([1], dtype=np.int64)),
        (RuntimeError, lambda: Tensor([1]).backward()),
        (RuntimeError, lambda: leaf(1, 2).backward()),
        (ValueError, lambda: leaf(1, 2).backward(np.ones(1))),
        (TypeError, lambda: leaf(1) < leaf(2)),
        (AttributeError, lambda: leaf(1).__setitem__(0, 1)),
        (ValueError, lambda: F.masked_fill(leaf(1, 2), np.ones((3, 2), bool), 0)),
        (ValueError, lambda: F.gelu(leaf(1), "fast")),
        (ValueError, lambda: F.dropout(leaf(1), 1.5, True, PCG32(0))),
        (ValueError, lambda: from_op(1.0, [leaf(1, 2)], lambda g: [np.ones(3)]).backward()),
    ],
)
def test_misuse_is_refused(error, call):
    with pytest.raises(error):
        call()


def test_detach_shares_the_array_but_not_the_graph():
    x = leaf(3)
    assert x.detach().data is x.numpy()
    (x * x.detach()).backward()
    assert x.grad == [3]


def test_tensors_promote_and_gradients_keep_their_own_dtype():
    narrow, wide = leaf(1), Tensor([2], True, np.float64)
    assert (np.float64(2) * narrow ** np.float64(2)).dtype == np.float32
    product = narrow * wide
    product.backward()
    assert (product.dtype, narrow.grad.dtype, wide.grad.dtype) == (np.float64, np.float32, np.float64)


def test_only_reached_leaves_get_gradients_and_calls_add_up():
    x, unreached = leaf(3), leaf(1)
    square = x * x
    total = from_op(square.data, [square, unreached], lambda g: [g, None]) + square
    total.backward()
    first = x.grad
    total.backward()
    assert (first, x.grad, square.grad, unreached.grad) == ([12], [24], None, None)


def test_gradients_never_alias():
    a, b, seed = leaf(1, 2), leaf(3, 4), np.ones(2, np.float32)
    (a + b).backward(seed)
    a.grad *= 5
    assert b.grad.tolist() == seed.tolist() == [1, 1]


def test_a_long_chain_needs_no_recursion():
    y = x = leaf(0)
    for _ in range(5000):
        y = y + x
    y.backward()
    assert x.grad == [5001]


def test_editing_a_mask_after_forward_leaves_the_gradient_alone():
    x, mask = leaf(1, 2), np.array([True, False])
    total = F.sum(x[mask]) + F.sum(F.masked_fill(x, mask, 0) * 2 + F.where(mask, x, 0) * 4 + x * mask * 8)
    mask[:] = [False, True]
    total.backward()
    assert x.grad.tolist() == [13, 2]


def test_no_grad_nests_and_survives_an_error():
    with pytest.raises(KeyError), no_grad():
        with no_grad():
            assert not is_grad_enabled()
        assert not (leaf(1) * 2).requires_grad
        raise KeyError
    assert (leaf(1) * 2).requires_grad


def test_an_ndarray_is_a_constant():
    y = F.tanh(np.zeros(2))
    assert (y.requires_grad, y.dtype) == (False, np.float64)


@pytest.mark.parametrize(("op", "value"), [(F.softmax, 0), (F.log_softmax, -np.inf), (F.logsumexp, -np.inf)])
def test_a_row_of_minus_infinity_passes_no_gradient(op, value):
    x = leaf([-np.inf, -np.inf], [0, 1])
    y = op(x)
    y.backward(np.ones(y.shape))
    assert np.all(y.data[0] == value)
    assert x.grad[0].tolist() == [0, 0]
    assert np.isfinite(x.grad).all()


def test_infinity_arriving_at_a_zero_weight_does_no_harm():
    x = leaf(0, 0, -np.inf)
    F.softmax(x).backward([1, 0, np.inf])
    assert x.grad.tolist() == [0.25, -0.25, 0]


@pytest.mark.parametrize("select", [lambda x: F.masked_fill(x, [1, 0], 5), lambda x: F.where([0, 1], x, 5)])
def test_what_is_left_out_gets_exactly_zero(select):
    x = leaf(np.nan, 2)
    y = select(x)
    y.backward([np.inf, 3])
    assert (y.data.tolist(), x.grad.tolist()) == ([5, 2], [0, 3])


def test_dropout():
    x = leaf(*[1] * 2000)
    y = F.dropout(x, 0.75, True, PCG32(1))
    F.sum(y).backward()
    assert set(y.data.tolist()) == {0, 4}
    assert y.data.mean() == pytest.approx(1, abs=0.15)
    assert np.array_equal(x.grad, y.data)
    assert F.dropout(x, 0.75, False, None).data.all()
    assert not F.dropout(x, 1, True, PCG32(1)).data.any()
