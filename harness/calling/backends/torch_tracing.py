"""Runs a user's `mask_mod` or `score_mod` on one score, and records its steps."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from harness.spec import Array
from harness.spec.mod import ARGUMENTS, OPERATIONS, Mod, ModTable

_SAME_AS = {
    **dict.fromkeys(("div", "divide", "true_divide"), "truediv"),
    **{"subtract": "sub", "multiply": "mul", "floor_divide": "floordiv", "remainder": "mod"},
    **{"negative": "neg", "absolute": "abs", "clip": "clamp", "expit": "sigmoid", "not_equal": "ne"},
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"maximum": "clamp_min", "max": "clamp_min", "minimum": "clamp_max", "min": "clamp_max"},
    **{f"bitwise_{name}": name for name in ("and", "or", "xor")},
    **{"bitwise_not": "invert", "bitwise_left_shift": "lshift", "bitwise_right_shift": "rshift"},
}
_CASTS = ("to", "type", "type_as", "as_tensor", "clone", "float", "double", "half", "int", "long", "bool")
_ABOUT_A_TENSOR = ("__get__", "dim", "size", "is_floating_point")


class _Recorder(TorchFunctionMode):
    """Follows every tensor that depends on an argument. Any other that meets one becomes a table."""

    def __init__(self, arguments: Mapping[str, torch.Tensor]) -> None:
        super().__init__()
        self.steps: list[tuple[Any, ...]] = []
        self.tables: list[Array] = []
        # An operand, or a table with its first indices. The tensor is held so that its id stays its own.
        self._known: dict[int, tuple[torch.Tensor, Any]] = {id(t): (t, name) for name, t in arguments.items()}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.__name__, kwargs or {}
        followed = [each for each in _flat([*args, *kwargs.values()]) if id(each) in self._known]
        only_lends_a_dtype = name.startswith("new_") or name.endswith("_like")
        if name in _CASTS and id(args[0]) not in self._known:
            followed = []
        if not followed or name in _ABOUT_A_TENSOR or (only_lends_a_dtype and len(followed) == 1):
            return func(*args, **kwargs)
        operands = [self.operand(each) for each in _flat(args[:1] if name in _CASTS else args)]
        named = {key: self.operand(value) for key, value in kwargs.items() if name not in _CASTS}
        if not isinstance(result := func(*args, **kwargs), torch.Tensor):
            raise ValueError(
                f"it takes a Python value from an argument, by `{name}`. Use torch.where for an `if`"
            )
        if name == "__getitem__":
            found = (*_flat(operands),)
            self._known[id(result)] = result, found if result.ndim else self.step("index", *found)
        elif name in _CASTS and not result.ndim:
            self._known[id(result)] = result, self.step(_kind(result), operands[0])
        elif result.ndim or any(isinstance(each, tuple) for each in operands):
            raise ValueError(f"`{name}` is used on several numbers at once. Index a tensor down to one first")
        else:
            if name == "where" and func is not torch.where:
                operands[:2] = operands[1::-1]
            self._known[id(result)] = result, self._recorded(name, operands, named, _kind(result))
        return result

    def operand(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value.item() if isinstance(value, np.generic) else value
        if id(value) in self._known:
            return self._known[id(value)][1]
        table = value.detach().cpu()
        self.tables.append(np.array((table.float() if table.is_floating_point() else table).tolist()))
        return f"#{len(self.tables) - 1}" if value.ndim else self.step("index", f"#{len(self.tables) - 1}")

    def step(self, name: str, *operands: Any) -> str:
        if not all(isinstance(each, str | int | float) for each in operands):
            raise ValueError("it indexes a tensor with a slice or None. Give one index for each axis")
        self.steps.append((name, *operands))
        return f"%{len(self.steps) - 1}"

    def _recorded(self, spelt: str, operands: list[Any], named: dict[str, Any], kind: str) -> str:
        step, bare = self.step, spelt.strip("_").removeprefix("special_")
        composed: dict[str, Callable[..., str]] = {
            "truediv": lambda a, b, rounding_mode=None: (
                step("floordiv", a, b)
                if rounding_mode == "floor"
                else step(kind, step("trunc" if rounding_mode else "float", step("truediv", a, b)))
            ),
            "clamp": lambda a, min=None, max=None: _clamped(step, a, min, max),
            "relu": lambda a, inplace=False: step("clamp_min", a, 0),
            "softplus": lambda a: step("logaddexp", a, step("mul", a, 0)),
            "silu": lambda a, inplace=False: step("mul", a, step("sigmoid", a)),
            "square": lambda a: step("mul", a, a),
            "reciprocal": lambda a: step("truediv", 1, a),
            "rsqrt": lambda a: step("truediv", 1, step("sqrt", a)),
            "fmod": lambda a, b: step("mul", step("sign", a), step("mod", step("abs", a), step("abs", b))),
            "masked_fill": lambda a, mask, value: step("where", mask, value, a),
            "logical_not": lambda a: step("eq", a, 0),
            "logical_and": lambda a, b: step("and", step("bool", a), step("bool", b)),
            "logical_or": lambda a, b: step("or", step("bool", a), step("bool", b)),
            "logical_xor": lambda a, b: step("xor", step("bool", a), step("bool", b)),
        }
        # As in `__rsub__`, which swaps its operands, and `__iand__`.
        for prefix in (each for each in ("", "r", "i") if bare.startswith(each)):
            name = _SAME_AS.get(bare[len(prefix) :], bare[len(prefix) :])
            ordered = operands[::-1] if prefix == "r" else operands
            if name in composed:
                return composed[name](*ordered, **named)
            if name in OPERATIONS and not named:
                return step(name, *ordered)
        raise ValueError(
            f"it uses `{spelt}`, which cannot be followed here. Write that with simpler functions"
        )


def _clamped(step: Callable[..., str], value: str, least: Any, most: Any) -> str:
    value = value if least is None else step("clamp_min", value, least)
    return value if most is None else step("clamp_max", value, most)


def _kind(tensor: torch.Tensor) -> str:
    return "float" if tensor.is_floating_point() else "bool" if tensor.dtype == torch.bool else "long"


def _flat(values: Sequence[Any]) -> Iterator[Any]:
    for value in values:
        yield from _flat(value) if isinstance(value, tuple) else (value,)


def traced(function: Callable[..., Any], key: str) -> Mod:
    """Raises ValueError unless its steps give its results."""
    arguments = {name: torch.tensor(0.5 if name == "score" else 0) for name in ARGUMENTS[key]}
    with _Recorder(arguments) as recorder:
        result = function(*arguments.values())
    kind = "float" if "score" in arguments else "bool"
    if _kind(result := torch.as_tensor(result)) != kind or result.ndim:
        raise ValueError(f"it returns {result!r}, and should return one {kind}")
    recorder.step(kind, recorder.operand(result))
    tables = tuple(ModTable(table.shape, tuple(table.ravel().tolist())) for table in recorder.tables)
    mod = Mod(tuple(recorder.steps), tables)
    for point in product((-1.25, 0.75), (0, 1), (0, 1), (0, 2, 7), (0, 1, 7)):
        given = point[-len(arguments) :]
        try:
            due = function(*map(torch.tensor, given))
        except IndexError:
            continue
        if not np.isclose(float(mod(*given)), float(due), 1e-3, 1e-3, equal_nan=True):
            raise ValueError(
                f"its steps do not give its result at {given}. It must have no noise and no state"
            )
    return mod
