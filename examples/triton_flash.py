"""Flash attention in Triton, forward and backward. Without a GPU it runs under Triton's interpreter."""

import os

import torch

ON_A_GPU = torch.cuda.is_available()
if not ON_A_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read as Triton is imported

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

# The interpreter pays for each tile, and a GPU has little shared memory.
TILE = 32 if ON_A_GPU else 128


@triton.jit
def _places(head, rows, length, D: tl.constexpr):
    """Offsets into a contiguous [heads, length, D] array. They may pass 2^31."""
    return (head.to(tl.int64) * length + rows[:, None]) * D + tl.arange(0, D)[None, :]


@triton.jit
def _load(array, head, rows, length, D: tl.constexpr):
    return tl.load(array + _places(head, rows, length, D), mask=rows[:, None] < length, other=0.0)


@triton.jit
def _store(array, tile, head, rows, length, D: tl.constexpr):
    tile = tile.to(array.dtype.element_ty)
    tl.store(array + _places(head, rows, length, D), tile, mask=rows[:, None] < length)


@triton.jit
def _scores(q, k, rows, columns, S, scale, CAUSAL: tl.constexpr):
    readable = columns[None, :] < S
    if CAUSAL:
        readable = readable & (columns[None, :] <= rows[:, None])
    return tl.where(readable, tl.dot(q, tl.trans(k)) * scale, -float("inf"))


@triton.jit
def _forward(Q, K, V, Out, Lse, T, S, scale, CAUSAL: tl.constexpr, D: tl.constexpr, TILE: tl.constexpr):
    """One program for each tile of queries. Every query reads key 0, so its running maximum is finite."""
    tile, head = tl.program_id(0), tl.program_id(1)
    rows = tile * TILE + tl.arange(0, TILE)
    q = _load(Q, head, rows, T, D)
    top = tl.full([TILE], -float("inf"), tl.float32)
    total, out = tl.zeros([TILE], tl.float32), tl.zeros([TILE, D], tl.float32)
    end = S
    if CAUSAL:
        end = tl.minimum(S, (tile + 1) * TILE)
    for start in range(0, end, TILE):
        columns = start + tl.arange(0, TILE)
        k, v = _load(K, head, columns, S, D), _load(V, head, columns, S, D)
        scores = _scores(q, k, rows, columns, S, scale, CAUSAL)
        new_top = tl.maximum(top, tl.max(scores, 1))
        shares, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        total = total * fade + tl.sum(shares, 1)
        out = out * fade[:, None] + tl.dot(shares.to(v.dtype), v)
        top = new_top
    _store(Out, out / total[:, None], head, rows, T, D)
    tl.store(Lse + head.to(tl.int64) * T + rows, top + tl.log(total), mask=rows < T)


@triton.jit
def _backward(
    Q, K, V, DOut, Lse, Delta, DQ, DK, DV, T, S, scale,
    CAUSAL: tl.constexpr, D: tl.constexpr, TILE: tl.constexpr,
):  # fmt: skip
    """One program for each tile of keys. All of them add into DQ, in any order."""
    tile, head = tl.program_id(0), tl.program_id(1)
    columns = tile * TILE + tl.arange(0, TILE)
    k, v = _load(K, head, columns, S, D), _load(V, head, columns, S, D)
    dk, dv = tl.zeros([TILE, D], tl.float32), tl.zeros([TILE, D], tl.float32)
    first = 0
    if CAUSAL:
        first = tile * TILE
    for start in range(first, T, TILE):
        rows = start + tl.arange(0, TILE)
        q, d_out = _load(Q, head, rows, T, D), _load(DOut, head, rows, T, D)
        lse = tl.load(Lse + head.to(tl.int64) * T + rows, mask=rows < T, other=float("inf"))
        delta = tl.load(Delta + head.to(tl.int64) * T + rows, mask=rows < T, other=0.0)
        weights = tl.exp(_scores(q, k, rows, columns, S, scale, CAUSAL) - lse[:, None])
        d_scores = (weights * (tl.dot(d_out, tl.trans(v)) - delta[:, None])).to(q.dtype)
        dv += tl.dot(tl.trans(weights.to(q.dtype)), d_out)
        dk += tl.dot(tl.trans(d_scores), q)
        tl.atomic_add(DQ + _places(head, rows, T, D), tl.dot(d_scores, k) * scale, mask=rows[:, None] < T)
    _store(DK, dk * scale, head, columns, S, D)
    _store(DV, dv, head, columns, S, D)


class _Flash(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, causal):
        (B, H, T, D), S = q.shape, k.size(2)
        out, lse = torch.empty_like(q), q.new_empty((B, H, T), dtype=torch.float32)
        ctx.settings = (T, S, D**-0.5, causal, D, TILE)
        _forward[triton.cdiv(T, TILE), B * H](q, k, v, out, lse, *ctx.settings)
        ctx.save_for_backward(q, k, v, out, lse)
        return out

    @staticmethod
    def backward(ctx, d_out):
        q, k, v, out, lse = ctx.saved_tensors
        (B, H, S, _), d_out = k.shape, d_out.contiguous()
        delta = (d_out.float() * out.float()).sum(-1)
        dq, dk, dv = torch.zeros_like(q, dtype=torch.float32), torch.empty_like(k), torch.empty_like(v)
        _backward[triton.cdiv(S, TILE), B * H](q, k, v, d_out, lse, delta, dq, dk, dv, *ctx.settings)
        return dq.to(q.dtype), dk, dv, None


def flash_attention(q, k, v, causal=False):
    """q is [B, H, T, D], and k and v are [B, H, S, D]. A causal mask is aligned to the first key."""
    if q.dtype == torch.float64 or (q.dtype == torch.bfloat16 and not ON_A_GPU):
        raise TypeError("there is no kernel for float64, and the interpreter cannot multiply in bfloat16")
    assert q.size(-1) in (16, 32, 64, 128), "the width must be a power of two, from 16 to 128"
    device = "cuda" if ON_A_GPU and not q.is_cuda else q.device
    return _Flash.apply(*(x.to(device).contiguous() for x in (q, k, v)), bool(causal)).to(q.device)
