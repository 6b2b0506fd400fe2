"""The masks that go by where a query and a key stand."""

from typing import Any

from torch import Tensor


def patterned(keep: Tensor, diagonal: int, given: dict[str, Any]) -> Tensor:
    """Narrows `keep`, [B, H, T, S], in which each query's own position lies on `diagonal`."""
    if given.get("window_left", -1) >= 0:
        keep = keep.triu(diagonal - given["window_left"])
    if given.get("window_right", -1) >= 0:
        keep = keep.tril(diagonal + given["window_right"])
    return keep
