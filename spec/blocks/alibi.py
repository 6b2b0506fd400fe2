"""ALiBi: each head's scores fall with the distance, at a slope of its own."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from math import prod

import numpy as np

from harness.spec import BATCH, SOURCE, Array, Capabilities, Case, Feature, Scalar
from harness.spec.ball import Ball
from harness.spec.block import Block, Omission, Options, OraclePass, Probe, Random, Sizes, Slot
from harness.spec.blocks.alignment import distances

SLOPES = "alibi_slopes"
_HEAD_COUNTS = (5, 6, 12, 5, 6, 7, 4, 8)  # besides the usual 1, 2 and 3
_MOST_PAIRS, _WIDEST = 1 << 14, 16  # of a case that is given that many heads


class Alibi(Block):
    """scores -= slope * |distance|, after the scale and the cap. Given slopes replace the standard ones."""

    slot, last_in_slot = Slot.MODIFY, True
    options = {"alibi": (False, True), "alibi_origin": ("query", "first_key")}
    constants = {SLOPES: (BATCH, "H")}
    variants = {"alibi": ("alibi",), SLOPES: (SLOPES,), "alibi_origin": ("alibi_origin",)}
    breaks = ("permutation", "wider-padding", "head-order")
    probes = (
        *(Probe("alibi", sizes={"H": n, "Hkv": n, "G": 1}, options={"alibi": bool}) for n in (5, 6)),
        Probe("alibi", options={"alibi": bool, "causal": bool}),
        Probe("alibi", sizes={"T": 6}, options={"alibi": bool}),
        Probe("alibi", arrays=(SLOPES,)),
        Probe("alibi", sizes={"T": 6}, arrays=(SLOPES,)),
    )

    def switches(self) -> Mapping[str, Callable[[Scalar], bool]]:
        return {"alibi": bool, SLOPES: bool}

    def omissions(self, case: Case) -> Iterable[Omission]:
        yield Omission(lambda origin: {"alibi": True, "alibi_origin": origin}, self.options["alibi_origin"])

    def run(self, p: OraclePass) -> Iterator[None]:
        if (slopes := slopes_of(p.case)) is not None:
            p.values["scores"] += _bias(p, slopes[..., None, None]).leading(p.case.sizes["D"])
        yield

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """Libraries agree on the slopes only where the number of heads is a power of two."""
        axis = "Hkv" if "Hkv" in sizes else "H"
        if not options.get("alibi") or not 1 < sizes[axis] <= 3 or axis in capabilities.fixed:
            return sizes
        # The other sizes were drawn, so they can stand for one more draw.
        at = zlib.crc32(repr(sorted(sizes.items())).encode()) % (len(_HEAD_COUNTS) * 3 // 2)
        if at >= len(_HEAD_COUNTS):
            return sizes
        more = capabilities.resolve(sizes | {axis: max(1, _HEAD_COUNTS[at] * sizes[axis] // sizes["H"])})
        is_small = prod(more[each] for each in capabilities.signature.largest) <= _MOST_PAIRS
        return more if is_small and more["D"] <= _WIDEST else sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """From steep slopes to ones that leave the whole source in reach."""
        if SLOPES not in capabilities.arrays:
            return case
        shape = case.sizes[BATCH] if Feature.CONSTANTS_BY_ROW in capabilities else 1, case.sizes["H"]
        # With three bits, every dtype holds them.
        powers = random.randint(3, 5 + case.sizes[SOURCE].bit_length(), shape)
        return case.with_arrays({SLOPES: random.randint(4, 8, shape) * 2.0**-powers})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return len(case.arrays.get(SLOPES, [0])) == 1 or Feature.CONSTANTS_BY_ROW in capabilities

    def levelled(self, case: Case) -> Case | None:
        if SLOPES in case.arrays:
            return case.with_arrays({SLOPES: np.zeros_like(case.arrays[SLOPES])})
        return None if case.option("alibi") else case


def standard_slopes(heads: int) -> Array:
    """Those of the largest power of two, then every other one of the next."""
    n = 1 << heads.bit_length() - 1
    head = np.arange(heads)
    slopes: Array = 2.0 ** -np.where(head < n, 8 * (head + 1) / n, 4 * (2 * (head - n) + 1) / n)
    return slopes


def slopes_of(case: Case) -> Array | None:
    """[B or 1, H]"""
    return case.arrays.get(SLOPES, standard_slopes(case.sizes["H"])[None] if case.option("alibi") else None)


def _bias(p: OraclePass, slopes: Array) -> Ball:
    case, precision = p.case, p.precision
    keys = np.arange(case.sizes[SOURCE])
    value = slopes * (keys if case.option("alibi_origin") == "first_key" else -np.abs(distances(case)))
    # A slope may be computed as the H-th power of the first.
    radius = ((case.sizes["H"] + 6) * precision.unit + precision.storage) * np.abs(value)
    if case.option("causal", True):  # counting from either end then gives the same weights, less precisely
        radius += 3 * precision.unit * np.abs(slopes) * len(keys)
    return Ball(value, radius, precision)


SHARED = Alibi()
