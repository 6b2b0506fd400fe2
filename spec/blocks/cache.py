"""The KV cache, and the schedules on which a sequence is decoded through it."""

from collections.abc import Iterable, Mapping

import numpy as np

from harness.spec import Capabilities, Case, Scalar, Signature
from harness.spec.block import Block, Options, Probe, Random, Sizes, Slot
from harness.spec.blocks.rotary import longest

CHUNK_STARTS = "chunk_starts"  # True at the first token of each call
MOST_CALLS = 12  # for one sequence, unless the code takes only one token a call
LONGEST_STEPWISE = 24
WIDEST_WINDOW_OUTRUN = 64
_REACHES = ("window", "window_left", "chunk")  # the options that let a cache evict


class Cache(Block):
    """It changes no result: however the tokens arrive, the answer is that of one pass."""

    slot = Slot.TRANSFORM
    options: Mapping[str, tuple[Scalar, ...]] = {
        "chunks": ("any", "prefill", "single", "whole"),  # the last is for code that has no cache
        "max_positions": (256,),
    }
    large_options = {"max_positions": ("S + 40",)}
    constants = {CHUNK_STARTS: ("S",), "positions": ("B", "S")}
    variables: tuple[str, ...] = ("offset", "visible")
    # Long enough for calls after an eviction, which tell a window that only evicts from none.
    probes = (Probe("window", sizes={"S": 16}, options={"window": bool}),)

    def is_on(self, signature: Signature, case: Case) -> bool:
        return True

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        length = sizes["S"]
        window = next(
            (size for name in _REACHES if isinstance(size := options.get(name), int) and size > 0), 0
        )
        length = min(length, LONGEST_STEPWISE) if options["chunks"] == "single" else length
        # Nothing is evicted until the sequence outruns the window.
        if 4 <= length <= window <= WIDEST_WINDOW_OUTRUN:
            length += window
        return sizes | {"S": min(length, longest(sizes, options, capabilities))}

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        length, chunks = case.sizes["S"], case.option("chunks")
        starts = np.full(length, chunks == "single")
        cuts = random.randint(1, min(length, MOST_CALLS)) if length > 1 and chunks != "whole" else 0
        if chunks == "prefill" or random.random_sample() < 0.4:
            starts[length - cuts :] = True
        else:
            starts[1 + random.permutation(length - 1)[:cuts]] = True
        starts[0] = True
        return case.with_arrays({CHUNK_STARTS: starts})

    def edges(self, case: Case) -> Iterable[int]:
        return map(int, np.flatnonzero(case.arrays[CHUNK_STARTS])[:MOST_CALLS])

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        later = case.arrays[CHUNK_STARTS][1:]
        allowed = {"any": True, "prefill": (later[1:] >= later[:-1]).all(), "single": later.all()}
        allowed["whole"] = not later.any()
        return bool(allowed[case.option("chunks")] and case.sizes["S"] <= case.option("max_positions"))
