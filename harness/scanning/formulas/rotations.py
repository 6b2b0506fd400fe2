"""Reads RoPE off what becomes of a vector of ones at each position."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from harness.spec.blocks.rotary import LAYOUTS

HALF, INTERLEAVED = LAYOUTS


@dataclass(frozen=True)
class Rotation:
    """How the channels of a head depend on the position."""

    width: int  # of the channels that do
    layout: str = ""  # empty if they do not turn in pairs
    angles: Tensor | None = None  # [T, pairs]
    frequencies: Tensor | None = None  # None unless token t has position t, or that plus a constant

    @property
    def base(self) -> float | None:
        """That of the first two frequencies, which the usual scalings leave in proportion."""
        if self.frequencies is None or len(self.frequencies) < 2:
            return None
        first, second = self.frequencies.abs().sort(descending=True).values[:2]
        return float(first / second) ** len(self.frequencies)

    def turns_like(self, other: "Rotation", tolerance: float) -> bool:
        if (self.width, self.layout) != (other.width, other.layout):
            return False
        if self.angles is None or other.angles is None:
            return True
        length = min(len(self.angles), len(other.angles))
        ours, theirs = (each[:length] - each[0] for each in (self.angles, other.angles))
        return torch.allclose(ours, theirs, rtol=tolerance, atol=1e-6)


def read_rotation(
    ones: Tensor, columns: Tensor | None, tolerance: float
) -> tuple[Rotation | None, float | None]:
    """The rotation, if any, and the gain of the channels that do not turn, or of all if all do.

    `ones` [T, D] is a head when its projection gives only ones. `columns` [D] says where in the projection's
    output each channel of the first token came from.
    """
    sizes = ones.norm(dim=-1, keepdim=True)
    if not torch.allclose(sizes, sizes[0], rtol=tolerance):  # a scale that grows with the position, perhaps
        rotation, _ = read_rotation(ones / sizes, columns, tolerance)
        return rotation, None
    if (ones == ones[:, :1]).all():
        return None, float(ones[0, 0])
    moves = ((ones - ones[0]).abs() > 1e-12 * ones.abs().max()).any(0)
    moving, still = moves.nonzero()[:, 0], ones[0, ~moves]
    gain = (
        float(still[0])
        if len(still) and (still - still[0]).abs().max() <= tolerance * still[0].abs()
        else None
    )
    if not (width := len(moving)):
        return None, gain
    if width % 2:
        return Rotation(width), gain
    for layout, pairs in {HALF: moving.view(2, -1), INTERLEAVED: moving.view(-1, 2).T}.items():
        turned = torch.complex(ones[:, pairs[0]], ones[:, pairs[1]]) / (1 + 1j)
        size = turned.abs()
        if size.max() - size.min() > tolerance * size.max():
            continue
        angles = torch.from_numpy(np.unwrap(turned.angle().numpy(), axis=0))
        if columns is not None and width > 2 and not angles[0].abs().max() > 1e-9:
            # The channels may have been regrouped on the way. The layout is that of the projection's weights.
            rank = columns.argsort().argsort()
            layout = INTERLEAVED if ((rank[pairs[1]] - rank[pairs[0]]).abs() == 1).all() else HALF
        steps = torch.arange(len(angles))[:, None] / (len(angles) - 1)
        whole = angles[-1] - angles[0]
        even = torch.allclose(angles - angles[0], steps * whole, rtol=tolerance, atol=1e-7)
        rotation = Rotation(width, layout, angles, whole / (len(angles) - 1) if even else None)
        return rotation, gain if len(still) else float(size.mean())
    return Rotation(width), gain
