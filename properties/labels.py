"""Names arrays and their elements as the subject's author knows them."""

import numpy as np

from harness.spec import Array, Capabilities, Gradient, Key


def label(capabilities: Capabilities, key: Key) -> str:
    if isinstance(key, Gradient):
        return f"the gradient of {label(capabilities, key.of)}"
    own = capabilities.labels.get(key, key)
    return key if own == key else f"{key} ({own})"


def shown_axes(capabilities: Capabilities, key: Key, array: Array) -> list[tuple[int, str]]:
    """An array's axes with their positions, less those that the subject does not have."""
    try:
        axes = capabilities.signature.axes(key)
    except KeyError:
        axes = ()
    if len(axes) != array.ndim:
        return [(at, "") for at in range(array.ndim)]
    ones = {axis for axis, size in capabilities.fixed.items() if size == 1}
    return [
        (at, axis)
        for at, axis in enumerate(axes)
        if array.shape[at] != 1 or not ones.issuperset(capabilities.signature.factors([axis]))
    ]


def element(capabilities: Capabilities, key: Key, array: Array, flat: int) -> str:
    index, name = np.unravel_index(flat, array.shape), label(capabilities, key)
    where = ", ".join(str(index[at]) for at, _ in shown_axes(capabilities, key, array))
    return f"{name}{'' if name == key else ' at '}[{where}]" if array.ndim else name
