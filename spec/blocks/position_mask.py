"""What the masks that go by positions share: whole-number options, and sizes that leave no query blind."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from harness.base.errors import UsageError
from harness.base.expressions import evaluate
from harness.spec import QUERIES, SOURCE, Array, Capabilities, Case, Scalar
from harness.spec.block import Block, Options, Sizes, Slot
from harness.spec.blocks.alignment import with_a_key_for_each_query


def at_least(least: int) -> Callable[[Scalar], bool]:
    """Whether an option's value turns its mask on. An expression over the sizes is taken to."""
    return partial(_is_at_least, least)


def _is_at_least(least: int, value: Scalar) -> bool:
    number = evaluate(value, {})
    return number is not None and (not isinstance(number, int | float) or number >= least)


def can_be_spared(capabilities: Capabilities, name: str, by: str = "") -> bool:
    """Whether the code can be given None for the option `name`, and True for the option `by`."""
    takes_none = any(evaluate(value, {}) is None for value in capabilities.options.get(name, ()))
    return takes_none and (not by or True in capabilities.options[by])


def left_padding(mask: Array) -> Array:
    """[B, 1]: how many positions come before each row's first real one."""
    count: Array = np.sum(mask.cumsum(-1) == 0, -1, keepdims=True)
    return count


class PositionMask(Block):
    """A mask that an option turns on."""

    slot = Slot.VISIBLE
    breaks: tuple[str, ...] = ("permutation",)
    least: Mapping[str, int]  # the options that turn it on, each with the smallest value that does

    def switches(self) -> Mapping[str, Callable[[Scalar], bool]]:
        return {name: at_least(least) for name, least in self.least.items()}

    def setting(self, case: Case, name: str) -> int | None:
        """None if the option is off."""
        if (value := case.option(name)) is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int):
            raise UsageError(f'`{name}` cannot be {value!r}. In the binding, give a whole number or "None".')
        return value if value >= self.least.get(name, 0) else None

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        return with_a_key_for_each_query(sizes, capabilities) if self._may_be_on(options) else sizes

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return case.sizes.get(QUERIES, 0) <= case.sizes[SOURCE] or not self._may_be_on(case.options)

    def _may_be_on(self, options: Options) -> bool:
        return any(name in options and _is_at_least(n, options[name]) for name, n in self.least.items())
