"""The scaled dot product of each query with each key."""

from collections.abc import Iterator

from harness.spec import Capabilities, Case
from harness.spec.block import Block, OraclePass, Probe, Random, Slot
from harness.spec.blocks.heads import per_group, per_head

WIDEST_SPREAD = 1.25  # the standard deviation of the scores of unit inputs, whatever the scale


class DotProduct(Block):
    """scores = scale * q . k"""

    slot = Slot.SCORE
    options = {
        "scale": (None, 1.0, 0.3),  # None stands for 1 / sqrt(D)
        "temperature": (1.0, 2.0, 0.5),  # divides the scale
    }
    probes = (
        Probe("plain"),
        Probe("plain", options={"scale": bool}),
        Probe("plain", zeros=("Wq", "b_q", "Wk", "b_k"), separates=True),  # every score is 0
        Probe("plain", sizes={"H": 1, "Hkv": 1, "G": 1}, separates=True),
        Probe("plain", sizes={"T": 1, "S": 1}, separates=True),
    )

    def __init__(self, queries: str) -> None:
        self.steps = {"scores": ("B", "H", queries, "S")}

    def run(self, p: OraclePass) -> Iterator[None]:
        # The scale may go on the query, on the scores or, as its root, on both the query and the keys.
        # Each `* 1.0` admits the rounding of a scale that was applied to that operand.
        q, k = p.values["q"], p.values["k"] * 1.0
        scale = self.scale(p.case, q.value.shape[-1])
        p.values["scores"] = per_head("bkgtd,bksd->bkgts", q.scaled(scale), k)
        yield
        d_product = p.gradients["scores"].scaled(scale)
        p.gradients["q"] = per_head("bkgts,bksd->bkgtd", d_product, k)
        p.gradients["k"] = per_group(d_product, q * 1.0, k.value.shape[1])

    def scale(self, case: Case, width: int) -> float:
        return scale_of(case, width)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """A scale above 1 / sqrt(D) is offset in the inputs, so that the scores stay moderate."""
        excess = max(1.0, scale_of(case) * case.sizes["D"] ** 0.5 / WIDEST_SPREAD)
        name = "x" if "x" in case.arrays else "query"
        makes_the_keys_too = name == "x" or "keys" not in case.arrays
        return case.with_arrays({name: case.arrays[name] / (excess**0.5 if makes_the_keys_too else excess)})


def scale_of(case: Case, width: int = 0) -> float:
    """`width` is that of q and k, if it is not D."""
    scale, width = case.option("scale"), width or case.sizes["D"]
    return float((width**-0.5 if scale is None else scale) / case.option("temperature", 1.0))
