"""A FlexAttention `mask_mod` or `score_mod` as data: the steps that it takes for one score."""

import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import prod
from typing import Any

import msgspec
import numpy as np

from harness.spec.precision import Array

MASK_MOD, SCORE_MOD, BLOCK_MASK = "mask_mod", "score_mod", "block_mask"
INDICES = ("b", "h", "q_idx", "kv_idx")
ARGUMENTS = {MASK_MOD: INDICES, SCORE_MOD: ("score", *INDICES)}

Number = bool | int | float
Steps = tuple[tuple[str | Number, ...], ...]
Functions = Mapping[str, Callable[..., Any]]

_BINARY = "add sub mul truediv floordiv mod pow lt le gt ge eq ne and_ or_ xor lshift rshift"
_UNARY = "exp exp2 expm1 log log2 log10 log1p tanh sqrt sin cos floor ceil trunc round sign"
# Python's operators, which mean the same in every framework.
OPERATORS: Functions = {
    **{name.rstrip("_"): getattr(operator, name) for name in f"{_BINARY} neg abs invert".split()},
    "index": lambda table, *at: table[at],
}
# The rest, by torch's names. The last three are casts.
NUMPY_FUNCTIONS: Functions = {
    **{name: getattr(np, name) for name in f"{_UNARY} where logaddexp".split()},
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "clamp_min": np.maximum,
    "clamp_max": np.minimum,
    "float": lambda x: x * 1.0,
    "long": lambda x: np.asarray(x).astype(np.int64),
    "bool": lambda x: x != 0,
}
OPERATIONS: Functions = {**OPERATORS, **NUMPY_FUNCTIONS}


class ModTable(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A tensor that the function captured."""

    shape: tuple[int, ...]
    values: tuple[Number, ...]


class Mod(msgspec.Struct, frozen=True, dict=True, omit_defaults=True, forbid_unknown_fields=True):
    """Each step is an operation and its operands: numbers, arguments by name, "#n" for a table, and "%n"
    for an earlier step. The last step gives the result."""

    steps: Steps
    tables: tuple[ModTable, ...] = ()

    def __post_init__(self) -> None:
        known = {*ARGUMENTS[SCORE_MOD], *(f"#{at}" for at in range(len(self.tables)))}
        for at, step in enumerate(self.steps or ((),)):
            if (
                len(step) < 2
                or step[0] not in OPERATIONS
                or {x for x in step[1:] if isinstance(x, str)} - known
            ):
                raise ValueError(f"step {at} of the traced function is damaged. Name its file again")
            known.add(f"%{at}")
        if any(prod(table.shape) != len(table.values) for table in self.tables):
            raise ValueError("a table of the traced function is damaged. Name its file again")

    @cached_property
    def arrays(self) -> list[Array]:
        return [np.array(table.values).reshape(table.shape) for table in self.tables]

    def __call__(self, *given: Any) -> Array:
        """On numpy arrays that broadcast. A score keeps its dtype."""
        with np.errstate(all="ignore"):
            result = run_steps(self.steps, computed, self.arrays, [np.asarray(each) for each in given])
        return np.asarray(result, bool if len(given) == len(INDICES) else np.asarray(given[0]).dtype)


def run_steps(
    steps: Steps, apply: Callable[[str, list[Any]], Any], tables: Sequence[Any], given: Sequence[Any]
) -> Any:
    """`apply` does one operation. `given` are the arguments, with or without a score."""
    known = dict(zip(ARGUMENTS[SCORE_MOD][-len(given) :], given, strict=True))
    known.update({f"#{at}": table for at, table in enumerate(tables)})
    for at, (name, *operands) in enumerate(steps):
        known[f"%{at}"] = apply(
            str(name), [known[each] if isinstance(each, str) else each for each in operands]
        )
    return known[f"%{len(steps) - 1}"]


def computed(name: str, operands: Sequence[Any]) -> Any:
    """As in torch, numbers that come from integers and tables are float32, and may be rounded to a bucket."""
    result = OPERATIONS[name](*operands)
    kinds = [each.dtype for each in operands if isinstance(each, np.ndarray | np.generic)]
    if name == "index" or np.asarray(result).dtype != np.float64 or np.float64 in kinds:
        return result.astype(np.float32) if name == "index" and result.dtype.kind == "f" else result
    return np.asarray(OPERATIONS[name](*(np.asarray(each, np.float32) for each in operands)), np.float32)
