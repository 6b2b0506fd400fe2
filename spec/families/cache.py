"""A KV cache by itself. A sequence goes in a chunk at a time, and the results are those after the last."""

from collections.abc import Iterator

import numpy as np

from harness.spec import Case, Results
from harness.spec.ball import Ball
from harness.spec.block import OraclePass
from harness.spec.blocks.cache import CHUNK_STARTS, Cache
from harness.spec.formula import Formula

_KEYS, _VALUES = ("B", "H", "S", "D"), ("B", "H", "S", "Dv")


class StoredRows(Cache):
    """Gives back all that it was given, or the latest of it. Zeros stand for positions that are left out."""

    options = {
        "chunks": tuple(chunks for chunks in Cache.options["chunks"] if chunks != "whole"),
        "max_positions": (64, 8, 5),
        "window": (None, 2, 3, 1, 5),
        "evicts": ("first", "afterwards"),
        "layers": (1, 2, 3),
        "whole_buffer": (False, True),
        "refuses_overflow": (False, True),
    }
    inputs = {"keys": _KEYS, "values": _VALUES}
    outputs = {"cached_keys": _KEYS, "cached_values": _VALUES, "length": (), "seen": ()}
    without_gradient = tuple(outputs)
    variables = ("offset", "layer", "dtype", "cached_keys", "cached_values")

    def run(self, p: OraclePass) -> Iterator[None]:
        seen = p.case.sizes["S"]
        kept = (np.arange(seen) >= seen - positions_returned(p.case))[:, None]
        for name in self.inputs:
            # Times 1 admits one rounding, as into a buffer of float32.
            p.values[f"cached_{name}"] = (p.values[name] * 1.0).where(kept, p.zeros(name))
        p.values["length"] = Ball.exact(min(seen, p.case.option("window") or seen), p.precision)
        p.values["seen"] = Ball.exact(seen, p.precision)
        yield

    def shows_work(self, case: Case, results: Results) -> bool | None:
        """It remembers: it gives more than the last chunk, or counts more."""
        last = _last_chunk(case)
        found = (results[name] for name in self.outputs if name in results)
        return any((each[:, :, :-last].any() if each.ndim else each > last) for each in found)


def _last_chunk(case: Case) -> int:
    """Its length."""
    return case.sizes["S"] - int(np.flatnonzero([True, *case.arrays[CHUNK_STARTS][1:]])[-1])


def positions_returned(case: Case) -> int:
    seen = case.sizes["S"]
    unevicted = 0 if case.option("evicts") == "first" else _last_chunk(case)
    return int(min(seen, (case.option("window") or seen) + unevicted))


FORMULA = Formula(
    [StoredRows()], roles={"B": "batch", "H": "heads", "S": "source"}, widths=("D", "Dv"), largest=_KEYS
)
