"""Changes the last bit of results, as another order of operations would.

A number's new value depends on that number alone, so equal results stay equal. What every order gives
exactly is left: zeros, integers, short fractions, and rows that are copies of what the code was given.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_BITS = {"float32": np.uint32, "float64": np.uint64}
_SHORT = 0xFF  # a number in which these bits are 0 is taken to be exact
_DEPTH = 5  # reaches the parameters of a module's layers
_LARGEST_HELD = 1 << 16  # numbers in an array that an object holds


def with_last_bit(result: Any, bit: int, arguments: Sequence[Any]) -> Any:
    if type(result) in (tuple, list):
        return type(result)(with_last_bit(each, bit, arguments) for each in result)
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(with_last_bit(each, bit, arguments) for each in result)
    if (values := _values(result)) is None or not values.ndim or not values.size:
        return result
    bits = values.view(_BITS[values.dtype.name])
    is_exact = (bits & _SHORT == 0) | ~np.isfinite(values) | (values == np.rint(values))
    given = [_digits(each).ravel() for each in _arrays_in(arguments, _DEPTH)]
    is_copy = (is_exact | np.isin(_digits(values), np.concatenate([[], *given]))).all(-1, keepdims=True)
    moved = ~is_exact & ~is_copy
    if not moved.any():
        return result
    change = np.zeros_like(values)
    change[moved] = (bits[moved] >> 1 << 1 | bit).view(values.dtype) - values[moved]
    return result + (result.new_tensor(change) if hasattr(result, "new_tensor") else change)


def _values(thing: Any) -> NDArray[Any] | None:
    """Of an array or a tensor. A last bit of half precision is more than tolerances allow for."""
    if hasattr(thing, "new_tensor"):
        try:
            thing = thing.detach().numpy()
        except (RuntimeError, TypeError):  # bfloat16, or a tensor inside a transform
            return None
    elif hasattr(thing, "requires_grad"):
        thing = getattr(thing, "data", None)
    return thing if type(thing) is np.ndarray and thing.dtype.name in _BITS else None


def _digits(values: NDArray[Any]) -> NDArray[Any]:
    """Without sign or power of two, which change exactly."""
    return np.asarray(np.abs(np.frexp(values)[0]))


def _arrays_in(thing: Any, depth: int) -> Iterator[NDArray[Any]]:
    if (values := _values(thing)) is not None:
        yield from [values] if depth == _DEPTH - 1 or values.size <= _LARGEST_HELD else []
    elif depth and not isinstance(thing, type):
        held = thing if isinstance(thing, dict | list | tuple) else getattr(thing, "__dict__", ())
        for each in held.values() if isinstance(held, dict) else held:
            yield from _arrays_in(each, depth - 1)
