"""Fills new, unwritten arrays with NaN, so that code which reads one goes wrong in every run."""

import sys
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

MAX_ELEMENTS = 1 << 25  # filling a larger array would claim memory that the code may never touch
_OURS = __name__.partition(".")[0]
Allocator = Callable[..., Any]
used: set[str] = set()  # the functions whose results have been filled
_replaced: dict[int, Allocator] = {}  # by the id of the original


def fill_results_of(
    library: str,
    owners: Mapping[Any, tuple[str, ...]],
    fill: Callable[[Any], bool],
    is_traced: Callable[[], bool] = lambda: False,
) -> dict[str, Allocator]:
    """Replaces those functions of modules or classes, and gives the new ones. `fill` says whether it did."""
    fresh = {}
    for owner, names in owners.items():
        for name in names:
            if (original := getattr(owner, name)) not in _replaced.values():
                fresh[name] = _replaced[id(original)] = _filling(original, library, name, fill, is_traced)
                setattr(owner, name, fresh[name])
    for module_name, module in list(sys.modules.items()) if fresh else ():
        if module_name.partition(".")[0] not in (library, _OURS):
            _rebind(getattr(module, "__dict__", {}), fresh)
    return fresh


def _rebind(namespace: dict[str, Any], fresh: Mapping[str, Allocator]) -> None:
    """What `from numpy import empty` has bound already."""
    for name in fresh:
        if id(namespace.get(name)) in _replaced:
            namespace[name] = _replaced[id(namespace[name])]


def _filling(
    original: Allocator, library: str, name: str, fill: Callable[[Any], bool], is_traced: Callable[[], bool]
) -> Allocator:
    @wraps(original)
    def allocate(*arguments: Any, **keywords: Any) -> Any:
        array = original(*arguments, **keywords)
        if is_traced():
            return array
        # The library writes what it allocates, and its compiler must see no operation of ours.
        caller = str(sys._getframe(1).f_globals.get("__name__")).partition(".")[0]
        if caller not in (library, _OURS) and fill(array):
            used.add(name)
        return array

    return allocate
