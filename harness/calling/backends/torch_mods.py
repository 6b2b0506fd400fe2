"""A traced `mask_mod` or `score_mod` as a torch function again, for code that is passed it."""

from collections.abc import Callable
from typing import Any

import torch

from harness.spec.mod import MASK_MOD, NUMPY_FUNCTIONS, OPERATORS, Mod, run_steps

_FUNCTIONS: dict[str, Any] = {
    **OPERATORS,
    **{name: getattr(torch, name, None) for name in NUMPY_FUNCTIONS},
    "float": lambda x: x if x.is_floating_point() else x.float(),
    "long": lambda x: x.long(),
    "bool": lambda x: x != 0,
}


def in_torch(mod: Mod, key: str, device: str) -> Callable[..., Any]:
    """It takes tensors that broadcast. FlexAttention tells the two kinds apart by their parameters."""
    tables = [torch.tensor(table.values, device=device).reshape(table.shape) for table in mod.tables]
    steps = mod.steps

    def mask_mod(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        return run_steps(steps, _apply, tables, (b, h, q_idx, kv_idx))

    def score_mod(score: Any, b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        return run_steps(steps, _apply, tables, (score, b, h, q_idx, kv_idx)).to(score.dtype)

    return mask_mod if key == MASK_MOD else score_mod


def _apply(name: str, operands: list[Any]) -> Any:
    return _FUNCTIONS[name](*operands)


def block_mask_of(mask_mod: Any, shape: tuple[int, int, int, int], offset: int, device: str) -> Any:
    """For queries of which the first stands at `offset`."""
    from torch.nn.attention.flex_attention import create_block_mask  # it imports the compiler

    def shifted(b: Any, h: Any, q_idx: Any, kv_idx: Any) -> Any:
        return mask_mod(b, h, q_idx + offset, kv_idx)

    return create_block_mask(shifted if offset else mask_mod, *shape, device=device)
