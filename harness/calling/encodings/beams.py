"""Decodes a case's rows as the survivors of a beam search."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harness.spec import BATCH, SOURCE, Array, Case, Signature

BEAM_IDX = "beam_idx"


def chunks_of(case: Case) -> list[tuple[int, int]]:
    """Where each call's tokens start and end."""
    return list(
        pairwise([0, *(1 + np.flatnonzero(case.arrays["chunk_starts"][1:])).tolist(), case.sizes[SOURCE]])
    )


def token_axis(signature: Signature, name: str, case: Case) -> int | None:
    """Of an array that has something for each row and token."""
    axes = signature.axes(name)
    is_by_row = axes[0] == BATCH and len(case.arrays[name]) == case.sizes[BATCH]
    return axes.index(SOURCE) if is_by_row and SOURCE in axes else None


class BeamSearch:
    """Rows that are equal so far share one beam. The beams left over take other tokens, and are dropped."""

    def __init__(self, signature: Signature, case: Case) -> None:
        self._signature, self._case, self.chunks = signature, case, chunks_of(case)
        random, count = np.random.RandomState(case.seed), case.sizes[BATCH]
        self._beams: list[Array] = []  # in each call, the beam of each row
        self._rows: list[Array] = []  # and the row whose past each beam has
        for _, end in self.chunks:
            beams = random.permutation(count)[self._first_equal_rows(end)]
            rows = random.randint(count, size=count)
            rows[beams] = np.arange(count)
            self._beams.append(beams)
            self._rows.append(rows)

    @property
    def parents(self) -> list[Array]:
        """Before each call but the first: the beam that each new beam continues."""
        return [beams[rows] for beams, rows in zip(self._beams, self._rows[1:], strict=False)]

    def case_at(self, call: int) -> Case:
        """With a row for each beam."""
        signature, (start, _) = self._signature, self.chunks[call]
        case = signature.take(self._case, BATCH, self._rows[call])
        is_dropped = ~np.isin(np.arange(case.sizes[BATCH]), self._beams[call])
        sign = np.where(is_dropped[:, None] & (np.arange(case.sizes[SOURCE]) >= start), -1, 1)
        names = [name for name in signature.inputs if name in case.arrays]
        return case.with_arrays(
            {
                name: case.arrays[name] * signature.spread(sign, (BATCH, SOURCE), signature.axes(name))
                for name in names
                if token_axis(signature, name, case) is not None
            }
        )

    def by_row(self, result: Array, axes: Sequence[str]) -> Array:
        """A result that was joined by beam."""
        parts = np.split(result, [start for start, _ in self.chunks[1:]], along := axes.index(SOURCE))
        return np.concatenate([part[beams] for part, beams in zip(parts, self._beams, strict=True)], along)

    def _first_equal_rows(self, end: int) -> list[int]:
        """For each row, the first that has the same tokens before `end`, and the same constants."""
        pasts = [b""] * self._case.sizes[BATCH]
        for name, array in self._case.arrays.items():
            if (axis := token_axis(self._signature, name, self._case)) is not None:
                array = array.take(range(end), axis)
            if self._signature.axes(name)[0] == BATCH and len(array) == len(pasts):
                pasts = [past + row.tobytes() for past, row in zip(pasts, array, strict=True)]
        return [pasts.index(past) for past in pasts]
