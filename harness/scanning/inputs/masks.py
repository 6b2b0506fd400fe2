"""The arguments by which a model is told of padding, and of the future."""

import re
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from harness.scanning.inputs.batch import Place

MASK_NAME = re.compile(r"mask|pad|keep|valid", re.I)
OF_ANOTHER_SEQUENCE = re.compile(r"^encoder|cross|memory|context")
OTHER_MASK = re.compile(
    r"head|loss|label|global|masked_pos|pixel|image|perm|entity|special|drop|logits", re.I
)
PLAINLY_PADDING = re.compile(r"pad(ding)?_mask$|^(decoder_|encoder_)?attention_mask$", re.I)
LENGTHS_NAME = re.compile(r"len(gth)?s?$", re.I)
_OF_TARGET = re.compile(r"tgt|trg|target|dec", re.I)
_OF_SOURCE = re.compile(r"src|source|mem|enc|context|key|cross", re.I)
_HIDDEN = -1e9


@dataclass(frozen=True)
class MaskArgument:
    """A mask, as it is to be built at any size."""

    place: Place
    stream: int  # of the keys
    axes: tuple[str | int, ...]  # "B", "Q", "K", or a fixed size. Lengths have only "B"
    dtype: torch.dtype
    keep: float = 1
    drop: float = 0
    causal: bool = False
    queries: int = 0  # their stream
    optional: bool = False  # the example does not pass it
    is_plainly_padding: bool = False  # by its name

    @property
    def pads(self) -> bool:
        return "B" in self.axes

    @property
    def is_lengths(self) -> bool:
        return "K" not in self.axes

    def inverted(self) -> Self:
        return self if "Q" in self.axes or self.is_lengths else replace(self, keep=self.drop, drop=self.keep)

    def build(self, real: Tensor, queries: int) -> Tensor:
        """`real` is [rows, keys]. The queries are the last of the keys."""
        if self.is_lengths:
            return real.sum(1).to(self.dtype)
        rows, keys = real.shape
        seen = (real if self.pads else torch.ones_like(real[:1]))[:, None].expand(-1, queries, -1)
        if self.causal:
            seen = seen.tril(keys - queries)
        seen = seen if "Q" in self.axes else seen[:, 0]
        if self.axes == ("K", "B"):
            seen = seen.T
        sizes: dict[str | int, int] = {"B": rows, "Q": queries, "K": keys}
        seen = seen.reshape([sizes.get(axis, 1) for axis in self.axes])
        seen = seen.expand([sizes.get(axis) or int(axis) for axis in self.axes])
        keep, drop = (
            torch.tensor(each, dtype=torch.float64).to(self.dtype) for each in (self.keep, self.drop)
        )
        return torch.where(seen, keep, drop).contiguous()

    def meaning(self) -> str:
        if self.is_lengths or not self.pads:
            return (
                "lengths"
                if self.is_lengths
                else "a causal mask"
                if self.causal
                else "a mask that hides nothing"
            )
        return f"a mask with {bool(self.drop) if self.dtype == torch.bool else f'{self.drop:g}'} at padding"


def looks_like_mask(name: str, tensor: Tensor) -> bool:
    if OTHER_MASK.search(name) or tensor.ndim < 2 or tensor.is_complex():
        return False
    if not MASK_NAME.search(name) and tensor.dtype != torch.bool:
        return bool(((tensor == 0) | (tensor == 1)).all() or ((tensor == 0) | (tensor < -1e3)).all())
    return len(torch.unique(tensor)) <= 2


def stream_named(name: str, streams: list[int], first_is_target: bool = False) -> int:
    """Which of these streams an argument speaks of."""
    if _OF_TARGET.search(name):
        return streams[0 if first_is_target else -1]
    return streams[-1 if first_is_target and _OF_SOURCE.search(name) else 0]


def read_mask(
    place: Place, name: str, tensor: Tensor, rows: int, lengths: list[int], first_is_target: bool
) -> MaskArgument | None:
    """None for a mask with a pattern of its own, which is then passed as it is."""
    shape, mask = list(tensor.shape), tensor.double().cpu()
    is_triangle = shape[-1] == shape[-2] > 1 and (mask == mask[..., -1:, :1]).equal(
        torch.ones_like(mask).tril().bool()
    )
    axes: list[str | int]
    if tensor.ndim == 2 and shape[0] == rows and shape[1] in lengths and not is_triangle:
        axes = ["B", "K"]
    elif tensor.ndim == 2 and shape[1] == rows and shape[0] in lengths and not is_triangle:
        axes, mask = ["K", "B"], mask.T
    elif shape[-1] in lengths and (shape[-2] == 1 or shape[-2] in lengths):
        axes = [*shape[:-2], 1 if shape[-2] == 1 else "Q", "K"]
        if tensor.ndim > 2 and shape[0] == rows:
            axes[0] = "B"
    else:
        return None

    def stream(length: int, hint: str) -> int:
        return stream_named(hint, [n for n, each in enumerate(lengths) if each == length], first_is_target)

    keys = queries = stream(mask.shape[-1], name)
    if "Q" in axes and (shape[-1] != shape[-2] or re.search("mem|cross", name)):
        queries = stream(shape[-2], "target")
    if "Q" in axes and keys == queries:
        keep = float(mask.diagonal(0, -2, -1).flatten().mode().values)
    else:
        lines = mask.reshape(-1, mask.shape[-1])
        full = lines[(lines == lines[:, :1]).all(1)]  # the longest row is seldom padded
        keep = float((full if len(full) else lines)[:, 0].mode().values)
    others = mask[mask != keep]
    drop = (
        float(others[0]) if len(others) else _HIDDEN if tensor.is_floating_point() and not keep else 1 - keep
    )
    seen = mask == keep
    causal = "Q" in axes and keys == queries and not seen.triu(1).any()
    if "Q" in axes:
        usual = seen.any(-2, keepdim=True) & seen.any(-1, keepdim=True) if "B" in axes else seen | True
        if not seen.equal(usual.tril() if causal else usual):
            return None
    plain = bool(PLAINLY_PADDING.search(name)) or ("Q" not in axes and len(axes) == 4)
    return MaskArgument(place, keys, tuple(axes), tensor.dtype, keep, drop, causal, queries, False, plain)


def optional_masks(place: Place, name: str, stream: int) -> list[MaskArgument]:
    """The forms that a parameter of this name may take, the likeliest first."""
    if LENGTHS_NAME.search(name) and name.endswith("s"):
        return [MaskArgument(place, stream, ("B",), torch.long, optional=True)]
    if not name.endswith("mask") or OTHER_MASK.search(name) or "causal" in name:
        return []
    plain = bool(PLAINLY_PADDING.search(name))
    mask = MaskArgument(
        place, stream, ("B", "K"), torch.bool, queries=stream, optional=True, is_plainly_padding=plain
    )
    shapes = [mask, replace(mask, axes=("B", 1, 1, "K")), replace(mask, axes=("B", 1, "K"))]
    shapes.append(replace(mask, axes=("B", 1, "Q", "K"), causal=True))
    hiding = [replace(each, keep=0, drop=1) for each in shapes]
    added = [replace(each, dtype=torch.float32, keep=0, drop=_HIDDEN) for each in shapes]
    forms = [replace(mask, dtype=torch.long), *shapes]
    return [*hiding, *forms, *added] if "pad" in name else [*forms, *hiding, *added]
