"""Location-sensitive attention: the additive score, with features of the previous weights inside its tanh."""

from collections.abc import Iterator

import numpy as np

from harness.base.errors import UsageError
from harness.spec import MASK, Array, Capabilities, Case
from harness.spec.ball import Ball, einsum
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.additive_score import PAIR_TERM, AdditiveScore
from harness.spec.blocks.masks import Masks
from harness.spec.blocks.read import Read
from harness.spec.blocks.same_length import with_size
from harness.spec.blocks.softmax import Softmax
from harness.spec.elementwise import widened
from harness.spec.formula import Formula

_PAIRS = ("B", "T", "S")
_FILTERS = {"previous": "F", "cumulative": "F_cumulative"}
_WIDEST = 31


class LocationFeatures(Block):
    """Adds V (F * previous + F_cumulative * cumulative) under the tanh. * is conv1d, padded with 0."""

    slot = Slot.TRANSFORM
    inputs = dict.fromkeys(_FILTERS, ("B", "T", "N", "S"))
    parameters = {**dict.fromkeys(_FILTERS.values(), ("C", "N", "K")), "V": ("A", "C")}
    optional = dict.fromkeys(("cumulative", "F_cumulative"))
    needed_if = {"F_cumulative": "cumulative"}

    def run(self, p: OraclePass) -> Iterator[None]:
        sizes, V = p.case.sizes, p.value("V")
        taps, reach = 2 * sizes["N"] * sizes["K"], sizes["K"] // 2
        windows = {name: p.value(name).moved(lambda array: _windows(array, reach)) for name in _FILTERS}
        first, second = (
            einsum("btnsk,cnk->btsc", windows[name], p.value(F), taps) for name, F in _FILTERS.items()
        )
        features = first + second
        p.values[PAIR_TERM] = einsum("btsc,ac->btsa", features, V, joined_terms=sizes["Dq"] + sizes["Dk"])
        yield
        d_features = einsum("btsa,ac->btsc", p.gradients[PAIR_TERM], V)
        p.gradients["V"] = einsum("btsa,btsc->ac", p.gradients[PAIR_TERM], features)
        d_windows = d_features.moved(lambda array: _windows(array.swapaxes(2, 3), reach)[..., ::-1])
        padding = ~p.case.arrays[MASK][:, None, None] if MASK in p.case.arrays else False
        for name, F in _FILTERS.items():
            p.gradients[F] = einsum("btsc,btnsk->cnk", d_features, windows[name])
            gradient: Ball = einsum("btcsk,cnk->btns", d_windows, p.value(F))
            # The weights of padding are 0, so right code may mask them again or not.
            p.gradients[name] = widened(gradient, gradient.reach * padding)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        sizes = with_size(capabilities, sizes, "C", min(sizes["C"], 32))
        sizes = with_size(capabilities, sizes, "K", min(sizes["K"] | 1, _WIDEST))
        if sizes["K"] % 2 == 0:
            raise UsageError(f"A filter of width K = {sizes['K']} has no middle. Make it odd under [sizes].")
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """They are weights of earlier steps, and the cumulative ones are the sum of three."""
        real = case.arrays[MASK][:, None, None] if MASK in case.arrays else True

        def weights(scores: Array) -> Array:
            shares = np.exp(2 * scores) * real
            normalised: Array = shares / np.maximum(shares.sum(-1, keepdims=True), 1e-30)
            return normalised

        arrays = {"previous": weights(case.arrays["previous"])}
        if (earlier := case.arrays.get("cumulative")) is not None:
            arrays["cumulative"] = arrays["previous"] + weights(earlier) + weights(-earlier)
        return case.with_arrays(arrays)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        padding = ~case.arrays[MASK][:, None, None] if MASK in case.arrays else False
        given = (case.arrays[name] for name in _FILTERS if name in case.arrays)
        return case.sizes["K"] % 2 == 1 and not any((weights * padding).any() for weights in given)


class _TanhScore(AdditiveScore):
    """The additive score, with no other activation and no scale."""

    options = {}
    variants = {"proj": ("proj",)}


def _windows(array: Array, reach: int) -> Array:
    """From [..., S] to [..., S, 2 * reach + 1]: the neighbours of each position."""
    padded = np.pad(array, [(0, 0)] * (array.ndim - 1) + [(reach, reach)])
    return np.lib.stride_tricks.sliding_window_view(padded, 2 * reach + 1, -1)


FORMULA = Formula(
    [LocationFeatures(), _TanhScore(pairs_summed_last=True), Masks(_PAIRS), Softmax(_PAIRS), Read()],
    roles={"B": "batch", "T": "queries", "S": "source", "N": "heads"},
    widths=("Dq", "Dk", "Dv", "A", "C", "K"),
    largest=(*_PAIRS, "A"),
)
