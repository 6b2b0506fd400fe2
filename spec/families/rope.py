"""Rotary position embedding by itself, at any positions."""

from collections.abc import Iterator

from harness.spec import Capabilities, Case
from harness.spec.block import Options, OraclePass, Sizes, Slot
from harness.spec.blocks.mrope import MultimodalRope
from harness.spec.blocks.positions import Positions, positions_of
from harness.spec.blocks.rope_scaling import RopeScaling
from harness.spec.blocks.rotary import LAYOUTS, ROTARY_OPTIONS, can_turn, rotate, widened
from harness.spec.formula import Formula

_QUERIES, _KEYS = ("B", "H", "S", "D"), ("B", "Hkv", "S", "D")


class RotaryAtPositions(Positions):
    """Turns x, and the keys if there are any, at the offset plus the given positions."""

    slot, name = Slot.TRANSFORM, "rotary"
    options = {"layout": LAYOUTS, **ROTARY_OPTIONS, "offset": (0, 1, 5, 100, 1500), "max_positions": (2048,)}
    inputs = {"x": _QUERIES, "keys": _KEYS}
    outputs = {"rotated": _QUERIES, "rotated_keys": _KEYS}
    optional = {"keys": None}
    needed_if = {"keys": "rotated_keys"}
    variables = ("dtype",)  # numpy's arrays cannot show that it is bfloat16

    def run(self, p: OraclePass) -> Iterator[None]:
        names = {x: turned for x, turned in zip(self.inputs, self.outputs, strict=True) if x in p.values}
        return rotate(p, p.case.option("layout"), positions_of(p.case), names)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return widened(super().fit(sizes, options, capabilities), options, capabilities)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return can_turn(case.sizes, case.options) and super().admits(case, capabilities)


FORMULA = Formula(
    [RotaryAtPositions(), MultimodalRope(), RopeScaling()],
    roles={"B": "batch", "H": "heads", "Hkv": "heads", "S": "source"},
    widths=("D",),
    largest=_QUERIES,
    core_options=RotaryAtPositions.options,
)
