"""Rotary position embedding inside attention that has no cache."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from harness.base.errors import UsageError
from harness.spec import BATCH, QUERIES, SOURCE, Capabilities, Case, Feature
from harness.spec.block import Options, OraclePass, Probe, Random, Sizes
from harness.spec.blocks.alignment import query_positions
from harness.spec.blocks.rotary import ROTARY_OPTIONS, RotaryHeads, can_turn, longest, rotate, widened


class RotaryTokens(RotaryHeads):
    """Turns q and k at the given positions. Without any, keys count from 0 and queries follow `align`."""

    name = "rotary"
    options = {**RotaryHeads.options, "max_positions": (256, 32)}
    large_options = {"max_positions": ("max(T, S) + 40",)}
    comes_with = dict.fromkeys([*ROTARY_OPTIONS, "max_positions"], "rope")
    constants = {"positions": (BATCH, SOURCE)}
    switch, breaks = "rope", ("permutation", "wider-padding")
    probes = tuple(
        Probe("rotary", sizes=sizes, options={"rope": lambda layout: layout != "none"})
        # With as many rows as heads, positions that lack an axis for the heads do not raise.
        for sizes in ({}, {"B": 3, "H": 3})
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        if not _is_on(p.case.options):
            return
        counted = {
            "q": query_positions(replace(p.case, rows=None))[None],
            "k": np.arange(p.case.sizes[SOURCE])[None],
        }
        turns = [
            rotate(p, p.case.option("rope"), p.case.arrays.get("positions", positions), {name: name})
            for name, positions in counted.items()
        ]
        for turn in turns:
            next(turn)
        yield
        for turn in turns:
            next(turn, None)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        if "max_positions" in options:
            room = longest(sizes, options, capabilities)
            sizes = sizes | {axis: min(sizes[axis], room) for axis in (QUERIES, SOURCE)}
        if "positions" in capabilities.arrays and _is_on(options):
            length = sizes[SOURCE if capabilities.is_free(QUERIES) else QUERIES]
            sizes = capabilities.resolve(sizes | {QUERIES: length, SOURCE: length})
            if sizes[QUERIES] != sizes[SOURCE]:
                raise UsageError("`positions` serve both queries and keys. In the binding, let T equal S.")
        return widened(sizes, options, capabilities) if _is_on(options) else sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Positions rise, so causality means the same by them as by order. Only their gaps change a score."""
        if "positions" not in capabilities.arrays:
            return case
        length, rows = (
            case.sizes[SOURCE],
            case.sizes[BATCH] if Feature.CONSTANTS_BY_ROW in capabilities else 1,
        )
        room = case.option("max_positions", self.options["max_positions"][0])
        # The bound widens with the angle, so most positions are low.
        spare = max(0, min(room - length, random.choice([0, 3, 9, 40, room])))
        skipped = np.sort(random.randint(spare + 1, size=(rows, length)))
        return case.with_arrays({"positions": np.arange(length) + skipped})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        end = max(case.sizes[QUERIES], case.sizes[SOURCE])
        if (positions := case.arrays.get("positions")) is not None:
            by_row = len(positions) == 1 or Feature.CONSTANTS_BY_ROW in capabilities
            serve_both = case.sizes[QUERIES] == case.sizes[SOURCE] or not _is_on(case.options)
            if not (by_row and serve_both) or (np.diff(positions) < 1).any():
                return False
            end = max(end, int(positions.max()) + 1)
        has_room: bool = end <= case.option("max_positions", end)
        return has_room and (not _is_on(case.options) or can_turn(case.sizes, case.options))


def _is_on(options: Options) -> bool:
    return options.get("rope", "none") != "none"
