"""Sinusoidal positions: pair i at position p holds the sine and the cosine of p * base^(-2i / D)."""

from collections.abc import Iterator

import numpy as np

from harness.base.errors import UsageError
from harness.spec import Capabilities, Case, Results
from harness.spec.block import Options, OraclePass, Probe, Sizes, Slot
from harness.spec.blocks.positions import Positions, positions_of
from harness.spec.blocks.rotary import frequencies, waves
from harness.spec.formula import Formula

_TOKENS = ("B", "S", "D")


class Sinusoids(Positions):
    """Makes the table, and adds it to x if there is one."""

    slot = Slot.TRANSFORM
    options = {
        "layout": ("interleaved", "half"),
        "base": (10000.0, 100.0, 1000.0),
        "endpoint": (False, True),  # whether the slowest frequency is exactly 1 / base
        "odd_widths": (False, True),
        "scale": (1.0, "sqrt(D)"),  # of x
        "offset": (0, 1, 5, 100),
        "max_positions": (256, 8, 16, 40),  # mostly few, since a table may be filled one number at a time
        "dropout": (0.0, 0.5),
    }
    inputs = {"x": _TOKENS}
    outputs = {"table": _TOKENS, "output": _TOKENS}
    optional = {"x": None}
    needed_if = {"x": "output"}
    without_gradient = ("table",)
    probes = (
        Probe("noise", sizes={"D": 8}, same_rows=True),
        Probe("noise", sizes={"D": 8}, options={"dropout": bool}, same_rows=True),
        # Small, so that angles stay small even where the frequencies are inverted.
        Probe("plain", sizes={"B": 2, "S": 2, "D": 6}),
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        case, width = p.case, p.case.sizes["D"]
        halves = case.option("layout") == "half"
        is_cosine, pair = np.divmod(np.arange(width), width // 2 if halves else 2)[:: 1 if halves else -1]
        exponents = -pair / (width // 2 - 1) if case.option("endpoint") else -2 * pair / width
        at = np.broadcast_to(positions_of(case), (case.sizes["B"], case.sizes["S"]))[..., None]
        cos, sin = waves(at, *frequencies(case, exponents), p.precision)
        table = p.values["table"] = cos.where(is_cosine == 1, sin)
        p.values["output"] = p.value("x").scaled(case.option("scale")) + table
        yield
        p.gradients["x"] = p.gradient("output").scaled(case.option("scale"))

    def shows_work(self, case: Case, results: Results) -> bool | None:
        return len(np.unique(results["table"])) > 1 if "table" in results else None

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        sizes = super().fit(sizes, options, capabilities)
        for width in range(sizes["D"], sizes["D"] + 4):
            if _suits((wider := capabilities.resolve(sizes | {"D": width}))["D"], options):
                return wider
        raise UsageError(
            f"The width D = {sizes['D']} does not suit the options. An odd one needs odd_widths = true and "
            "the interleaved layout, and `endpoint` needs an even one from 4. Correct the binding."
        )

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return super().admits(case, capabilities) and _suits(case.sizes["D"], case.options)


def _suits(width: int, options: Options) -> bool:
    may_be_odd = options["odd_widths"] and options["layout"] == "interleaved" and not options["endpoint"]
    return bool(may_be_odd or width % 2 == 0) and width >= (4 if options["endpoint"] else 2)


FORMULA = Formula([Sinusoids()], roles={"B": "batch", "S": "source"}, widths=("D",), largest=_TOKENS)
