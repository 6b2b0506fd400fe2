"""A number for each query and key, added to the scores. An additive mask carries one."""

from collections.abc import Iterator

from harness.spec import BIAS, Capabilities, Case, Feature
from harness.spec.block import Block, OraclePass, Probe, Random, Slot
from harness.spec.blocks.masks import pair_shape


class Bias(Block):
    """scores += bias"""

    slot, last_in_slot = Slot.MODIFY, True
    constants = {BIAS: ("B", "H", "T", "S")}
    probes = (Probe("masks", (BIAS,)),)

    def run(self, p: OraclePass) -> Iterator[None]:
        if BIAS in p.values:
            p.values["scores"] += p.values[BIAS].leading(p.case.sizes["D"])
        yield

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        always = Feature.ADDITIVE_MASK in capabilities
        if BIAS in capabilities.arrays and (random.random_sample() < 0.4 or always):
            shape = pair_shape(capabilities, case.sizes, random)
            return case.with_arrays({BIAS: random.standard_normal(shape) * (random.random_sample() < 0.6)})
        return case
