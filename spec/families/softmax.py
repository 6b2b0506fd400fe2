"""The softmax by itself, along S. B stands for the axes before it, and R for any others."""

from collections.abc import Iterator

import numpy as np

from harness.spec import MASK, Array, Case, Signature
from harness.spec.block import Block, OraclePass, Slot
from harness.spec.blocks.softmax import Softmax
from harness.spec.formula import Formula

_ROWS = ("B", "R", "S")


class GivenScores(Block):
    """The scores are x over the temperature. One that is -inf is as good as masked."""

    slot = Slot.SCORE
    options = {"axis": ("negative", "non-negative"), "temperature": (1.0, 2.0, 0.5)}
    inputs = {"x": _ROWS}
    constants = {MASK: ("B", "S")}
    steps = {"scores": _ROWS}

    def run(self, p: OraclePass) -> Iterator[None]:
        factor = 1 / p.case.option("temperature")
        finite = p.values["x"].where(p.readable, p.zeros("x"))
        p.values["scores"] = finite if factor == 1 else finite.scaled(factor)
        yield
        p.gradients["x"] = p.gradients["scores"].scaled(factor)

    def visible(self, signature: Signature, case: Case) -> Array | None:
        real = case.arrays[MASK][:, None] if MASK in case.arrays else True
        visible: Array = ~np.isneginf(case.arrays["x"]) & real
        return visible


FORMULA = Formula(
    [GivenScores(), Softmax(_ROWS)],
    roles={"B": "batch", "R": "batch", "S": "source"},
    widths=(),
    largest=_ROWS,
)
