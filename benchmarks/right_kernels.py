"""Right attention in half precision, rounded in many ways. None shares a line with the calibration's runs."""

import math
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention import flex_attention as flex_module
from torch.nn.functional import scaled_dot_product_attention

LOG2E = math.log2(math.e)


def additive_mask(q, k, mask, causal, window, align):
    """In float32. None if nothing is hidden or added."""
    if mask is None and not causal and not window:
        return None
    queries, keys = q.shape[2], k.shape[2]
    behind = (
        torch.arange(queries)[:, None] + (keys - queries) * (align == "bottom_right") - torch.arange(keys)
    )
    hidden = ((behind < 0) & causal) | (behind.abs() >= (window or math.inf))
    if mask is not None and mask.dtype == torch.bool:
        hidden, mask = hidden | ~mask, None
    return torch.where(hidden, -math.inf, 0.0 if mask is None else mask.float())


def with_options(kernel):
    """`kernel(q, k, v, additive mask, scale, softcap)`, under the arguments that the benchmark passes."""

    def attend(q, k, v, mask, causal, window, align, scale, softcap=None):
        added = additive_mask(q, k, mask, causal, window, align)
        return kernel(q, k, v, added, q.shape[-1] ** -0.5 if scale is None else scale, softcap)

    return attend


def torch_back_end(back_end, q, k, v, added, scale, _):
    # The flash back end takes only one width.
    with sdpa_kernel(back_end if q.shape[-1] == v.shape[-1] else SDPBackend.MATH):
        mask = None if added is None else added.to(q.dtype).expand(*q.shape[:3], -1)
        return scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True)


def flex(q, k, v, added, scale, softcap):
    added = None if added is None else added.expand(*q.shape[:3], -1)

    def score_mod(score, b, h, t, s):
        score = softcap * torch.tanh(score / softcap) if softcap else score
        return score if added is None else score + added[b, h, t, s]

    flex_module._FLEX_ATTENTION_DISABLE_COMPILE_DEBUG = True  # or each call traces `score_mod` anew
    return flex_module.flex_attention(q, k, v, score_mod, scale=scale, enable_gqa=True)


def product(left, right):
    """As a GPU's matrix product, which is far quicker here than the CPU's own in half precision."""
    return (left.float() @ right.float()).to(left.dtype)


def repeated(q, *shared):
    return (each.repeat_interleave(q.shape[1] // each.shape[1], 1) for each in shared)


def plain(scaled, by_hand, q, k, v, added, scale, softcap):
    """Eager code under autograd, with every step in the dtype."""
    k, v = repeated(q, k, v)
    if scaled == "both":
        scores = product(q * scale**0.5, k.mT * scale**0.5)
    else:
        scores = product(q, k.mT) / torch.tensor(1 / scale, dtype=q.dtype)
    scores = softcap * torch.tanh(scores / softcap) if softcap else scores
    scores = scores if added is None else scores + added.to(q.dtype)
    if not by_hand:
        return product(scores.softmax(-1), v)
    shares = (scores - scores.amax(-1, keepdim=True)).exp()
    return product(shares / shares.sum(-1, keepdim=True), v)


@dataclass(frozen=True)
class Tiled:
    """Flash attention, with its own backward pass. Each field is a choice that some public kernel makes."""

    tile: int
    exp2: bool = False
    scales_q: bool = False  # before the product, in the dtype
    scales_k_backward: bool = False  # so the two passes round the scores differently
    sums_rounded: bool = False  # the denominator sums the weights as they were rounded
    splits: int = 1  # of the keys, whose outputs are stored in the dtype and then merged
    row_sum_of_weights: bool = False  # and not of the output times its gradient
    rounds_dp: bool = False
    adds_dq_in_dtype: bool = False  # as atomics do, once for each of four stretches of keys

    def __call__(self, q, k, v, added, scale, softcap):
        return _TiledFunction.apply(self, added, scale, softcap, q, *repeated(q, k, v))

    def tiles(self, start, end):
        return [slice(at, min(at + self.tile, end)) for at in range(start, end, self.tile)]

    def exp(self, x):
        return torch.exp2(x * LOG2E) if self.exp2 else torch.exp(x)

    def scores(self, q, k, added, scale, softcap, keys, backward=False):
        """With the slope of the cap."""
        k, unit = k[:, :, keys], LOG2E if self.exp2 else 1.0
        if backward and self.scales_k_backward:
            scores = q.float() @ (k * (scale * unit)).float().mT / unit
        elif self.scales_q:
            scores = (q * (scale * unit)).float() @ k.float().mT / unit
        else:
            scores = q.float() @ k.float().mT * scale
        squashed = torch.tanh(scores / softcap) if softcap else None
        scores, slope = (softcap * squashed, 1 - squashed**2) if softcap else (scores, 1.0)
        return scores if added is None else scores + added[..., keys], slope

    def forward(self, q, k, v, *settings):
        edges = sorted({k.shape[2] * n // self.splits for n in range(self.splits + 1)})
        parts = [self._split(q, k, v, settings, *pair) for pair in pairwise(edges)]
        lse = torch.stack([part[1] for part in parts]).logsumexp(0)
        return sum(out.float() * self.exp(own - lse) for out, own in parts).to(q.dtype), lse

    def _split(self, q, k, v, settings, start, end):
        top, total, out = torch.full((*q.shape[:3], 1), -1e30), 0.0, 0.0
        for keys in self.tiles(start, end):
            scores, _ = self.scores(q, k, *settings, keys)
            higher = torch.maximum(top, scores.amax(-1, keepdim=True))
            shares, fade, top = self.exp(scores - higher), self.exp(top - higher), higher
            rounded = shares.to(q.dtype).float()
            total = total * fade + (rounded if self.sums_rounded else shares).sum(-1, keepdim=True)
            out = out * fade + rounded @ v[:, :, keys].float()
        return (out / total.clamp_min(1e-30)).to(q.dtype), top + total.clamp_min(1e-30).log()

    def backward(self, q, k, v, out, lse, d_out, added, scale, softcap):
        def stored(x):
            return x.to(q.dtype).float()

        def recomputed(keys):
            scores, slope = self.scores(q, k, added, scale, softcap, keys, backward=True)
            d_weights = d_out @ v[:, :, keys].float().mT
            return self.exp(scores - lse), stored(d_weights) if self.rounds_dp else d_weights, slope

        d_out, tiles = d_out.float(), self.tiles(0, k.shape[2])
        row_sum = (d_out * out.float()).sum(-1, keepdim=True)
        if self.row_sum_of_weights:
            row_sum = sum((p * dp).sum(-1, keepdim=True) for p, dp, _ in map(recomputed, tiles))
        dq, dk, dv = torch.zeros(q.shape), torch.zeros(k.shape), torch.zeros(v.shape)
        for number, keys in enumerate(tiles, 1):
            weights, d_weights, slope = recomputed(keys)
            d_scores = stored(weights * (d_weights - row_sum) * slope)
            dv[:, :, keys] = stored(weights).mT @ d_out
            dk[:, :, keys] = d_scores.mT @ q.float() * scale
            dq += d_scores @ k[:, :, keys].float() * scale
            dq = stored(dq) if self.adds_dq_in_dtype and number % -(-len(tiles) // 4) == 0 else dq
        return dq.to(q.dtype), dk.to(q.dtype), dv.to(q.dtype)


class _TiledFunction(torch.autograd.Function):
    @staticmethod
    def forward(context, kernel, added, scale, softcap, q, k, v):
        out, lse = kernel.forward(q, k, v, added, scale, softcap)
        context.save_for_backward(q, k, v, out, lse)
        context.gradients = partial(kernel.backward, added=added, scale=scale, softcap=softcap)
        return out

    @staticmethod
    def backward(context, d_out):
        return None, None, None, None, *context.gradients(*context.saved_tensors, d_out)


KERNELS = {
    "torch, flash": partial(torch_back_end, SDPBackend.FLASH_ATTENTION),
    "torch, math": partial(torch_back_end, SDPBackend.MATH),
    "flex_attention, uncompiled": flex,
    "eager": partial(plain, "scores", False),
    "eager, q and k scaled": partial(plain, "both", False),
    "eager, softmax by hand": partial(plain, "scores", True),
    "tiles of 128": Tiled(128),
    "tiles of 64, exp2, k scaled backward": Tiled(64, exp2=True, scales_k_backward=True),
    "tiles of 32, q scaled, rounded sums": Tiled(32, exp2=True, scales_q=True, sums_rounded=True),
    "tiles of 256, dP rounded, dq added in the dtype": Tiled(256, rounds_dp=True, adds_dq_in_dtype=True),
    "tiles of 128 under autograd": lambda q, k, v, *more: Tiled(128).forward(q, *repeated(q, k, v), *more)[0],
    "4 splits": Tiled(128, splits=4, row_sum_of_weights=True),
    "7 splits, exp2": Tiled(96, exp2=True, splits=7, scales_q=True),
}
WITHOUT_SOFTCAP = ("torch, flash", "torch, math")
FORWARD_ONLY = ("flex_attention, uncompiled",)
