"""Multi-head latent attention: `decode`, with keys and values that are expanded from one latent a token."""

from harness.spec import Capabilities, Case
from harness.spec.block import Options, Random, Sizes
from harness.spec.blocks import shared_blocks
from harness.spec.blocks.beams import Beams
from harness.spec.blocks.cache import Cache
from harness.spec.blocks.causal import Causal
from harness.spec.blocks.dot_product import WIDEST_SPREAD, DotProduct, scale_of
from harness.spec.blocks.latent import LatentProjections
from harness.spec.blocks.left_padding import LeftPadding
from harness.spec.blocks.mrope import MultimodalRope
from harness.spec.blocks.projections import OutputProjection
from harness.spec.blocks.qk_norm import QkNorm
from harness.spec.blocks.read import ReadHeads
from harness.spec.blocks.rope_scaling import RopeScaling
from harness.spec.blocks.rope_table import table_of
from harness.spec.blocks.rotary import ROTARY_OPTIONS, RotaryHeads, can_turn, widened
from harness.spec.blocks.softmax import Softmax
from harness.spec.formula import Formula


class RotaryPart(RotaryHeads):
    """Turns the `Dr` rotary channels of each head."""

    name = "rotary"
    options = {"rope": ("interleaved", "half", "none"), "base": ROTARY_OPTIONS["base"], "rotary_dim": ("Dr",)}

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return sizes if options["rope"] == "none" else widened(sizes, options, capabilities, "Dr")

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.option("rope") == "none" or can_turn(case.sizes, case.options, "Dr")


class LatentDotProduct(DotProduct):
    """The table's `mscale_all_dim` goes into the default scale, and so reaches the plain channels too."""

    name = "dot_product"

    def scale(self, case: Case, width: int) -> float:
        table = table_of(case.options)
        is_default = case.option("scale") is None and table.kind != "default"
        return scale_of(case, width) * (table.gain(table.mscale_all_dim) ** 2 if is_default else 1)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """The norms would undo a change in x, so the query's layers offset a large scale."""
        width = case.sizes["D"] + case.sizes["Dr"] * ("Wkr" in case.arrays)
        excess = max(1.0, self.scale(case, width) * width**0.5 / WIDEST_SPREAD)
        names = (name for name in ("Wq", "b_q", "Wqr", "b_qr") if name in case.arrays)
        return case.with_arrays({name: case.arrays[name] / excess for name in names})


class LatentOutput(OutputProjection):
    """The values have a width of their own."""

    parameters = {**OutputProjection.parameters, "Wo": ("E", "HDv")}


FORMULA = Formula(
    [
        LatentProjections(),
        RotaryPart(),
        Cache(),
        LatentDotProduct(queries="S"),
        Causal(always=True),
        MultimodalRope(),
        RopeScaling(),
        *(block for block in shared_blocks() if not isinstance(block, QkNorm)),  # it norms its latents
        LeftPadding(),
        Beams(),
        Softmax(),
        ReadHeads(queries="S", value_width="Dv"),
        LatentOutput(queries="S"),
    ],
    roles={"B": "batch", "H": "heads", "S": "source"},
    widths=("D", "Dr", "Dv", "C", "Cq", "E"),
    products={"HD": ("H", "D"), "HDr": ("H", "Dr"), "HDv": ("H", "Dv")},
    largest=("B", "H", "S", "S"),
    core_options=(*LatentProjections.options, *RotaryPart.options, *Cache.options, "scale"),
)
