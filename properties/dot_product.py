"""What the dot-product families share: value regimes, and a theory of causality, windows and biases."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from harness.properties.capabilities import Capabilities
from harness.properties.inputs.cases import pair_shape
from harness.properties.inputs.regimes import common
from harness.properties.theory import Random, Regime, Theory
from harness.spec.case import Case
from harness.spec.dot_product import readable_in, scale_of
from harness.spec.precision import Array
from harness.spec.signature import BIAS, MASK, PAIR_MASK, QUERIES, SOURCE, Signature

# No tanh bounds these scores, so large inputs are a hazard and not ordinary.
ORDINARY = ("unit", "peaked", "unit", "tiny", "unit", "ties", "uneven")
MILD_GARBAGE = ("3",)  # for padding, by the same argument
_WIDEST_SPREAD = 1.25  # the standard deviation of the scores of unit inputs, whatever the scale


def regimes(signature: Signature) -> dict[str, Regime]:
    """For inputs called `query` and `keys`. Without keys, the first input stands for both."""

    def source(arrays: dict[str, Array]) -> str:
        return "keys" if "keys" in arrays else next(iter(signature.inputs))

    def spread(low: float, high: float) -> Regime:
        def regime(arrays: dict[str, Array], random: Random) -> None:
            gain = 10 ** random.uniform(low, high)
            arrays[source(arrays)] *= gain if "keys" in arrays else gain**0.5

        return regime

    def offset(arrays: dict[str, Array], random: Random) -> None:
        """A part that all keys share moves the scores of a row far from 0 together."""
        keys, gain = arrays[source(arrays)], 10 ** random.uniform(1.3, 2.3)
        keys += (gain if "keys" in arrays else gain**0.5) * random.standard_normal(keys.shape[-1])

    def uneven(arrays: dict[str, Array], random: Random) -> None:
        for name in signature.inputs:
            if name in arrays:
                arrays[name] *= 10 ** random.uniform(-2, 1 if name == "values" else 0.2, arrays[name].shape)

    return {
        **common(signature),
        "peaked": spread(0.1, 0.25),
        "sharp": spread(1.2, 2.2),
        "offset": offset,
        "uneven": uneven,
    }


@dataclass(frozen=True)
class DotProductTheory(Theory):
    """For a family with masks, a bias, and some of the options `causal`, `align`, `window` and `scale`."""

    def readable(self, case: Case) -> Array:
        return readable_in(self.signature, case)

    def reads_itself(self, case: Case) -> bool:
        return "keys" not in case.arrays

    def fit(
        self, sizes: dict[str, int], options: Mapping[str, object], capabilities: Capabilities
    ) -> dict[str, int]:
        if not _needs_a_position_for_each_query(options):
            return sizes
        pair = sizes[QUERIES], sizes[SOURCE]
        return sizes | ({QUERIES: min(pair)} if SOURCE in capabilities.fixed else {SOURCE: max(pair)})

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        arrays, options = dict(case.arrays), dict(case.options)
        if "window" in options and not options["causal"] and True in capabilities.options["causal"]:
            # Whether such a window also limits the future is a convention, and few mean either.
            options["window"] = None
        if (excess := scale_of(case) * case.sizes["D"] ** 0.5 / _WIDEST_SPREAD) > 1:
            arrays["query"] = arrays["query"] / (excess**0.5 if self.reads_itself(case) else excess)
        if BIAS in capabilities and (random.random_sample() < 0.4 or "additive_mask" in capabilities):
            shape = pair_shape(self.signature, capabilities, case.sizes, random)
            arrays[BIAS] = random.standard_normal(shape) * (random.random_sample() < 0.6)
        if _forbids_masks(case, capabilities):
            arrays = {
                n: a | True if n == MASK else a for n, a in arrays.items() if n not in (PAIR_MASK, BIAS)
            }
        return replace(case, arrays=arrays, options=options)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if _needs_a_position_for_each_query(case.options) and case.sizes[QUERIES] > case.sizes[SOURCE]:
            return False
        masked = case.arrays.keys() & {PAIR_MASK, BIAS} or not np.all(case.arrays.get(MASK, True))
        return not (masked and _forbids_masks(case, capabilities))


def _needs_a_position_for_each_query(options: Mapping[str, object]) -> bool:
    """Otherwise some query has nothing to read, whatever the masks say."""
    return bool(options.get("window") or (options["causal"] and options["align"] == "bottom_right"))


def _forbids_masks(case: Case, capabilities: Capabilities) -> bool:
    """torch takes attn_mask or is_causal, never both."""
    return "torch_mask" in capabilities and bool(case.options["causal"])
