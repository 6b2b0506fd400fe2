"""Keeps T and S equal, whether or not the binding says so."""

from dataclasses import replace

from harness.base.errors import UsageError
from harness.spec import QUERIES, SOURCE, Capabilities, Case
from harness.spec.block import Block, Options, Sizes, Slot


class SameLength(Block):
    """There is one query for each position, unless the option `when` is turned off."""

    slot = Slot.MERGE  # the last to fit the sizes, since another block may shorten S

    def __init__(self, when: str = "") -> None:
        self._when = when

    def constrain(self, options: Options, capabilities: Capabilities) -> Capabilities:
        free = [axis for axis in (QUERIES, SOURCE) if axis not in capabilities.fixed]
        if not options.get(self._when, True) or QUERIES in capabilities.tied_to(SOURCE) or not free:
            return capabilities
        other = SOURCE if free[0] == QUERIES else QUERIES
        return replace(capabilities, fixed={**capabilities.fixed, free[0]: other})

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        if not options.get(self._when, True):
            return sizes
        for length in (sizes[SOURCE], sizes[QUERIES]):
            square = capabilities.resolve(sizes | {QUERIES: length, SOURCE: length})
            # A T of 1 is an axis that was left out, and would leave nothing but one position to try.
            is_left_out = capabilities.fixed.get(QUERIES) == 1 and SOURCE not in capabilities.fixed
            if square[QUERIES] == square[SOURCE] and not is_left_out:
                return square
        unless = f", or set `{self._when} = false` under [options]" if self._when else ""
        raise UsageError(
            f"T and S must be equal here. Give each array its T, and correct the binding's [sizes]{unless}."
        )

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return not case.options.get(self._when, True) or case.sizes[QUERIES] == case.sizes[SOURCE]


def with_size(capabilities: Capabilities, sizes: Sizes, axis: str, size: int) -> Sizes:
    """As far as the binding allows."""
    return capabilities.resolve(sizes | dict.fromkeys(capabilities.tied_to(axis), size))
