"""The entries of `call` that may describe a mask argument, the likeliest first."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from harness.fuzzing.drafting.names import likeness, words_of
from harness.scanning.inputs.masks import OTHER_MASK

_PADDING = ("B,S", "B,1,1,S", "B,1,S")
_PAIRS = ("B,1,T,S", "B,T,S", "B*H,T,S", "B,H,T,S", "T,S", "1,1,T,S", "1,T,S")
_PLAIN = r"((attn|attention|key padding|padding|pad|src|keep) )?mask"


def is_mask(name: str) -> bool:
    return likeness("mask", name) == 1 and not OTHER_MASK.search(name)


def is_plainly_a_mask(name: str) -> bool:
    """Whether code that ignores it is wrong."""
    return bool(re.fullmatch(_PLAIN, words_of(name)))


def mask_entries(name: str, example: Tensor | None, sizes: Mapping[str, int], pairs: bool) -> list[str]:
    """An example shows the polarity, and so may the name. Without `pairs`, it can only be of padding."""
    layouts = _PAIRS * (pairs and "pad" not in name) + _PADDING
    if example is not None:
        form, cast = _form_of(example)
        return [f"{form}:{axes}{cast}" for axes in layouts if _shape(axes, sizes) == example.shape]
    said = [form for form in ("pad_mask", "keep_mask") if likeness(form, name) == 1]
    forms = [*(said[:1] or ("keep_mask", "pad_mask")), "additive_mask"]
    return [f"{form}:{axes}" for form in forms for axes in layouts]


def _form_of(example: Tensor) -> tuple[str, str]:
    """Most tokens are real, and each may read itself."""
    is_square = example.ndim > 1 and example.shape[-1] == example.shape[-2]
    usual = (example.diagonal(0, -2, -1) if is_square else example).flatten().double().mode().values
    if example.is_floating_point() and not usual and not (example == 1).any():
        return "additive_mask", ""
    cast = "" if example.dtype == torch.bool else " as float" if example.is_floating_point() else " as int"
    return "keep_mask" if usual else "pad_mask", cast


def _shape(axes: str, sizes: Mapping[str, int]) -> tuple[int, ...]:
    known = {**sizes, "1": 1, "B*H": sizes["B"] * sizes["H"]}
    return tuple(known[axis] for axis in axes.split(","))
