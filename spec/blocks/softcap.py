"""The soft cap on the scores, as in Gemma 2."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from harness.spec import MASK, Case
from harness.spec.block import Block, Omission, OraclePass, Probe, Slot


class Softcap(Block):
    """scores = c tanh(scores / c), after the scale and before the bias and the masks. None or 0 is off."""

    slot = Slot.MODIFY
    options = {"softcap": (None, 2.0, 30.0)}
    variants = {"softcap": ("softcap",)}
    large_options = {"softcap": (None, 2.0, 30.0, 50.0)}
    switch, breaks = "softcap", ("score-shift",)
    probes = (
        Probe("softcap", options={"softcap": bool}),
        Probe("softcap", options={"softcap": bool, "causal": bool}),
        Probe("softcap", sizes={"D": 16}, options={"softcap": bool}),  # normed q and k reach the cap here
        Probe("softcap", (MASK,), options={"softcap": bool}),
    )

    def omissions(self, case: Case) -> Iterable[Omission]:
        yield Omission(
            lambda cap: {"softcap": cap}, (50.0, 30.0, 20.0, 10.0, 5.0, 2.0, 1.0, 100.0), is_real=True
        )

    def run(self, p: OraclePass) -> Iterator[None]:
        if not (cap := p.case.option("softcap")):
            return
        # Storing the tanh is charged relative to its size: an absolute charge, times the cap, would hide
        # every fault in half precision. Each `scaled` admits two roundings.
        ratio = replace(p.values["scores"].scaled(1 / cap), precision=replace(p.precision, storage=0.0))
        squashed = replace(ratio.tanh(), precision=p.precision).scaled(1.0)
        p.values["scores"] = squashed.scaled(cap)
        yield
        p.gradients["scores"] = p.gradients["scores"].scaled(1.0) * (1 - squashed * squashed)


SHARED = Softcap()
