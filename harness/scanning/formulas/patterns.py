"""Names a layer's mask and bias, from which keys each query reads and what is added to their scores."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class MaskPattern:
    """Which keys a query reads. A window counts the query's own position, as the option `window` does."""

    causal: bool = False
    window: int | None = None
    chunk: int | None = None
    pitfall: str = ""
    irregular: bool = False

    def visible(self, length: int) -> Tensor:
        i, j = torch.arange(length)[:, None], torch.arange(length)
        readable = (i - j).abs() < (self.window or length)
        readable &= i // (self.chunk or length) == j // (self.chunk or length)
        if self.pitfall:
            return readable & {"causal-sees-next": j <= i + 1, "diagonal-left-out": j < i}.get(
                self.pitfall, j >= i
            )
        return readable & (j <= i) if self.causal else readable

    def __str__(self) -> str:
        if self.irregular or self.pitfall:
            return "causal and sparse" if self.causal else "a mask of its own"
        words = "causal" if self.causal else "bidirectional"
        return words + (
            f", window {self.window}" if self.window else f", chunks of {self.chunk}" * bool(self.chunk)
        )


def fullest_row(visible: Tensor) -> int:
    """The row of the batch with the least padding."""
    return int(visible.sum((1, 2, 3)).argmax())


def read_mask(visible: Tensor) -> MaskPattern:
    """`visible` is [H, T, S]. Tokens that no query reads are taken for padding."""
    heads = visible[visible.any(-1).any(-1)]
    if not len(heads):
        return MaskPattern(irregular=True)
    seen, length = heads[0], heads.shape[-1]
    real, alike = seen.any(0), bool((heads == heads[0]).all())
    if seen.shape[0] != length:
        return MaskPattern(irregular=not (alike and seen[seen.any(1)][:, real].all()))
    causal = not heads.triu(1).any()
    queries, keys = (seen & real[:, None]).nonzero().T
    reach = int((queries - keys).abs().max()) + 1 if len(keys) else 1
    candidates = [MaskPattern(causal), MaskPattern(causal, window=reach), MaskPattern(causal, chunk=reach)]
    for pitfall in ("causal-sees-next", "diagonal-left-out", "causal-inverted"):
        candidates.append(MaskPattern(causal, pitfall=pitfall))
    for each in candidates if alike else []:
        if (each.visible(length) == seen)[real][:, real].all():
            return each
    return MaskPattern(causal, irregular=True)


def read_bias(bias: Tensor, visible: Tensor, tolerance: float) -> tuple[str, Tensor]:
    """Its name, and its values against each query's own key. Both arguments are [H, T, S]."""
    length = bias.shape[-1]
    if bias.shape[-2] != length or not visible.diagonal(0, -2, -1).all():
        return "a bias", bias
    bias = (bias - bias.diagonal(0, -2, -1)[..., None]).where(visible, 0)
    distance = (torch.arange(length)[:, None] - torch.arange(length)).abs() * visible
    slopes = -(bias * distance).sum((1, 2), keepdim=True) / distance.square().sum((1, 2), keepdim=True)
    allowed = tolerance * bias.abs().amax((1, 2), keepdim=True)
    if ((bias + slopes * distance).abs() <= allowed).all():
        return "ALiBi", bias
    both = visible[:, 1:, 1:] & visible[:, :-1, :-1]
    shifted = (bias[:, 1:, 1:] - bias[:, :-1, :-1]).where(both, 0)
    return "relative bias" if (shifted.abs() <= allowed).all() else "a bias", bias
