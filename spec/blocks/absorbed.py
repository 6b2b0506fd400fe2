"""The kernel of MLA's absorbed form, in which the values are latents, and so are part of the keys too."""

from collections.abc import Iterator

from harness.spec import Capabilities, Case
from harness.spec.block import Block, OraclePass, Probe, Random, Slot
from harness.spec.blocks.dot_product import WIDEST_SPREAD, scale_of
from harness.spec.blocks.heads import side_by_side

LATENT_QUERY = "latent_query"


class AbsorbedScores(Block):
    """scores = scale * (query . keys + latent_query . values). The default scale counts D + Dv channels."""

    slot, last_in_slot = Slot.TRANSFORM, True
    inputs = {LATENT_QUERY: ("B", "H", "T", "Dv")}
    optional = {LATENT_QUERY: None}
    variants = {"absorbed": (LATENT_QUERY,)}
    switch = LATENT_QUERY
    probes = tuple(
        Probe("absorbed", sizes={"Dv": 5}, options=options, arrays=(LATENT_QUERY,))
        for options in ({}, {"scale": bool})
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        if LATENT_QUERY not in p.values:
            return
        p.values["q"] = side_by_side(p.values["q"], p.values[LATENT_QUERY])
        p.values["k"] = side_by_side(p.values["k"], p.values["v"])
        yield
        d_q, d_k, cut = p.gradients["q"], p.gradients["k"], p.case.sizes["D"]
        p.gradients |= {"q": d_q[..., :cut], "k": d_k[..., :cut], LATENT_QUERY: d_q[..., cut:]}
        p.add_gradient("v", d_k[..., cut:])

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """A large scale is offset in this query too."""
        if LATENT_QUERY not in case.arrays:
            return case
        sizes = case.sizes
        excess = max(1.0, scale_of(case, sizes["D"] + sizes["Dv"]) * sizes["Dv"] ** 0.5 / WIDEST_SPREAD)
        return case.with_arrays({LATENT_QUERY: case.arrays[LATENT_QUERY] / excess})
