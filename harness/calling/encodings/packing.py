"""Packs a case's padded rows end to end, and unpacks what comes back."""

import numpy as np

from harness.spec import BATCH, MASK, QUERIES, SOURCE, Array, Axes, Case, Signature
from harness.spec.ragged import real_keys, real_queries


def token_axes(signature: Signature, name: str) -> Axes:
    """The array's axes, if it has something for each token. Else none."""
    axes = signature.axes(name) if name in signature and name != MASK else ()
    return axes if BATCH in axes and (QUERIES in axes) != (SOURCE in axes) else ()


def packed_sizes(case: Case, axes: Axes) -> dict[str, int]:
    """One row, as long as all the sequences."""
    return {**case.sizes, BATCH: 1, _length_axis(axes): int(_real(case, axes).sum())}


def pack(case: Case, axes: Axes, array: Array) -> Array:
    real, places = _real(case, axes), (axes.index(BATCH), axes.index(_length_axis(axes)))
    rows = np.moveaxis(array, places, (0, 1))
    return np.moveaxis(np.broadcast_to(rows, real.shape + rows.shape[2:])[real][None], (0, 1), places)


def unpack(case: Case, axes: Axes, array: Array) -> Array:
    """With zeros for padding."""
    real, places = _real(case, axes), (axes.index(BATCH), axes.index(_length_axis(axes)))
    tokens = np.moveaxis(array, places, (0, 1))[0]
    rows = np.zeros(real.shape + tokens.shape[1:], array.dtype)
    rows[real] = tokens
    return np.moveaxis(rows, (0, 1), places)


def boundaries(case: Case) -> dict[str, Array | int]:
    """flash-attention's running totals and longest lengths. Without a suffix, they are the queries'."""
    found: dict[str, Array | int] = {}
    for suffix, axis in (("", QUERIES), ("_q", QUERIES), ("_k", SOURCE)):
        lengths = _real(case, (axis,)).sum(-1)
        found[f"cu_seqlens{suffix}"] = np.cumsum([0, *lengths], dtype=np.int32)
        found[f"max_seqlen{suffix}"] = int(lengths.max())
    return found


def _length_axis(axes: Axes) -> str:
    return SOURCE if SOURCE in axes else QUERIES


def _real(case: Case, axes: Axes) -> Array:
    if SOURCE in axes:
        return real_keys(case)
    real = real_queries(case)
    return np.ones((case.sizes[BATCH], case.sizes[QUERIES]), bool) if real is None else real
