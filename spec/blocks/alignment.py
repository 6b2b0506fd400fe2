"""Where the queries stand among the keys when there are fewer of them."""

import numpy as np

from harness.spec import QUERIES, SOURCE, Array, Capabilities, Case
from harness.spec.block import Block, Options, Probe, Sizes, Slot


class Alignment(Block):
    """Query t stands at position t (top left), or at S - T + t as with a cache (bottom right)."""

    slot = Slot.VISIBLE
    options = {"align": ("top_left", "bottom_right")}
    probes = (
        Probe("alignment", sizes={QUERIES: 6}, options={"causal": bool, "align": lambda a: a == "top_left"}),
        Probe("alignment", sizes={QUERIES: 6}, options={"causal": bool, "align": lambda a: a != "top_left"}),
    )

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return (
            with_a_key_for_each_query(sizes, capabilities) if _needs_a_key_for_each_query(options) else sizes
        )

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.sizes[QUERIES] <= case.sizes[SOURCE] or not _needs_a_key_for_each_query(case.options)


def distances(case: Case) -> Array:
    """[T, S]: how many positions each key lies before each query."""
    return np.subtract.outer(query_positions(case), np.arange(case.sizes[SOURCE]))


def query_positions(case: Case) -> Array:
    """Where the queries stand, or those of them that are sampled. Without T, every key is a query."""
    source = case.sizes[SOURCE]
    queries = case.sizes.get(QUERIES, source)
    offset = source - queries if case.option("align") == "bottom_right" else 0
    return (np.arange(queries) if case.rows is None else case.rows) + offset


def with_a_key_for_each_query(sizes: Sizes, capabilities: Capabilities) -> Sizes:
    if QUERIES not in sizes:
        return sizes
    pair = sizes[QUERIES], sizes[SOURCE]
    return sizes | ({QUERIES: min(pair)} if SOURCE in capabilities.fixed else {SOURCE: max(pair)})


def _needs_a_key_for_each_query(options: Options) -> bool:
    """Otherwise some query has nothing to read, whatever the masks say, or stands before position 0."""
    by_position = options["causal"] or options.get("rope", "none") != "none"
    return bool(options.get("window") or (by_position and options["align"] == "bottom_right"))
