"""The feature map that linear attention applies to its queries and keys."""

from collections.abc import Callable, Iterator

import numpy as np

from harness.spec import MASK, Array, Capabilities, Case
from harness.spec.ball import Ball
from harness.spec.block import Block, OraclePass, Random, Slot
from harness.spec.elementwise import monotone, power, step_of, widened
from harness.spec.precision import SINGLE

Mapped = tuple[Ball, Callable[[Ball], Ball]]  # the features, and their backward pass
L2_GUARD = 1e-6  # that right code may add to the sum of squares
_SHORTEST = 0.25  # of the vectors that `l2` divides by their length
_NAMES = ("query", "keys")


class FeatureMap(Block):
    """q and k are the features of the query and the keys. A padded key has none."""

    slot = Slot.TRANSFORM
    options = {"feature_map": ("identity", "elu", "relu", "l2")}
    inputs = {"query": ("B", "H", "T", "D"), "keys": ("B", "Hkv", "S", "D")}

    def run(self, p: OraclePass) -> Iterator[None]:
        mapping = _MAPS[p.case.option("feature_map")]
        (q, to_query), (k, to_keys) = (mapping(p.values[name]) for name in _NAMES)
        real = p.case.arrays[MASK][:, None, :, None] if MASK in p.case.arrays else np.array(True)
        p.values |= {"q": q, "k": k.where(real, p.zeros("keys"))}
        yield
        p.gradients["query"] = to_query(p.gradients["q"])
        p.gradients["keys"] = to_keys(p.gradients["k"]).where(real, p.zeros("keys"))

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Nothing that is divided by comes near 0, where right code differs by its guards."""
        kind, arrays = case.option("feature_map"), {name: case.arrays[name].copy() for name in _NAMES}
        for array in arrays.values():
            if case.option("normalise") and kind != "elu":
                positive = array[..., :1] if kind == "relu" else array
                positive[...] = np.abs(positive) + _SHORTEST
            elif kind == "l2":
                array *= 1 + 2 * _SHORTEST / lengths_of(array)
        return case.with_arrays(arrays)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        divided = _NAMES if case.option("feature_map") == "l2" else ()
        if any(lengths_of(case.arrays[name]).min() < _SHORTEST for name in divided):
            return False
        features = (features_of(case, name) for name in _NAMES) if case.option("normalise") else ()
        return all((each >= 0).all() and (each[..., 0] > 0).all() for each in features)


def features_of(case: Case, name: str) -> Array:
    return _MAPS[case.option("feature_map")](Ball.exact(case.arrays[name], SINGLE))[0].value


def lengths_of(vectors: Array) -> Array:
    lengths: Array = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return lengths


def _elu(x: Ball) -> Mapped:
    """elu(x) + 1. Adding the 1 loses the low bits of a small result."""
    slope = widened(monotone(lambda array: np.exp(np.minimum(array, 0)), x), step_of(x))
    return (x + 1).where(x.value > 0, slope), lambda fed: fed * slope


def _relu(x: Ball) -> Mapped:
    slope = Ball(1.0 * (x.value > 0), 1.0 * (x.value == 0), x.precision)
    return Ball.exact(np.maximum(x.value, 0), x.precision), lambda fed: fed * slope


def _l2(x: Ball) -> Mapped:
    inverse = power(widened((x * x).sum(-1, keepdims=True), L2_GUARD), -0.5)
    unit = x * inverse
    return unit, lambda fed: (fed - unit * (unit * fed).sum(-1, keepdims=True)) * inverse


_MAPS: dict[str, Callable[[Ball], Mapped]] = {
    "identity": lambda x: (x, lambda fed: fed),
    "elu": _elu,
    "relu": _relu,
    "l2": _l2,
}
