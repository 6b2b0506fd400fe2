"""Luong's local attention: a softmax over a window around one position of the source."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.base.errors import UsageError
from harness.spec import MASK, QUERIES, SOURCE, WEIGHTS, Array, Capabilities, Case, Precision, Signature
from harness.spec.ball import RADII_ALLOWED, Ball, einsum
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.same_length import with_size
from harness.spec.blocks.softmax import softmax_backward
from harness.spec.elementwise import monotone, widened
from harness.spec.precision import SINGLE

MARGIN = 0.2  # from a predicted position to the nearest one with another window
_REDRAWS = 30
_SPREAD = 3.0  # of v_p, so that predicted positions reach both ends


class _Prediction(NamedTuple):
    hidden: Ball
    share: Ball  # of the row's length
    position: Ball


class LocalWindow(Block):
    """weights = softmax(scores within half_width of p), times a Gaussian around p if p is predicted."""

    slot = Slot.NORMALISE
    smooth = False
    options = {
        "alignment": ("predictive", "monotonic"),
        "half_width": (2, 1, 3),
        "centre": ("exact", "floor", "round"),  # of the window. The Gaussian's is always exact
        "step": (0, 1, 4),  # the first query's position, under monotonic alignment
    }
    parameters = {"W_p": ("Ap", "Dq"), "b_p": ("Ap",), "v_p": ("Ap",)}
    outputs = {WEIGHTS: ("B", "T", "S"), "position": ("B", "T")}
    optional = dict.fromkeys(parameters)
    needed_if = dict.fromkeys(("W_p", "v_p"), "alignment == 'predictive'")

    def run(self, p: OraclePass) -> Iterator[None]:
        case, soft = p.case, p.values["scores"].softmax(p.readable)
        if _is_monotonic(case.options):
            p.values |= {WEIGHTS: soft, "position": Ball.exact(_centres(case), p.precision)}
            yield
            p.gradients["scores"] = softmax_backward(soft, p.gradients[WEIGHTS])
            return
        hidden, share, position = _predicted(case, p.precision)
        # Where rounding could move the window, any weights will do.
        undecided = _clearance(case, position.value) <= RADII_ALLOWED * position.radius
        soft = widened(soft, undecided[..., None] & _real(case))
        away = -position[..., None] + Ball.exact(np.arange(case.sizes[SOURCE]), p.precision)
        curvature = 2 / case.option("half_width") ** 2  # sigma is half of the half width
        gaussian = monotone(lambda x: np.exp(-np.maximum(x, 0)), (away * away).scaled(curvature))
        p.values |= {WEIGHTS: (weights := soft * gaussian), "position": position}
        yield
        d_weights, pairs = p.gradients[WEIGHTS], position.value.size
        p.gradients["scores"] = softmax_backward(soft, d_weights * gaussian)
        d_position = (d_weights * weights * away).scaled(2 * curvature).sum(-1) + p.gradient("position")
        d_logit = d_position * Ball.exact(_lengths(case), p.precision) * share * (1 - share)
        d_sum = (d_logit[..., None] * p.value("v_p") * (1 - hidden * hidden)).leading(pairs)
        p.add_gradient("query", einsum("bta,aq->btq", d_sum, p.value("W_p")))
        p.gradients |= {
            "W_p": einsum("bta,btq->aq", d_sum, p.values["query"]),
            "b_p": d_sum.sum((0, 1)),
            "v_p": einsum("bt,bta->a", d_logit, hidden),
        }

    def visible(self, signature: Signature, case: Case) -> Array:
        away = np.abs(np.arange(case.sizes[SOURCE]) - _centres(case)[..., None])
        visible: Array = (away <= case.option("half_width")) & _real(case)
        return visible

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """No query's position lies past the source, where right code may clamp it or not."""
        half_width, step = options["half_width"], options["step"]
        if not isinstance(half_width, int) or half_width < 1 or not isinstance(step, int) or step < 0:
            raise UsageError(
                "Under [options], `half_width` must be a whole number from 1, and `step` from 0."
            )
        if not _is_monotonic(options):
            return sizes
        sizes = with_size(capabilities, sizes, SOURCE, max(sizes[SOURCE], step + sizes[QUERIES]))
        sizes = with_size(capabilities, sizes, QUERIES, max(1, min(sizes[QUERIES], sizes[SOURCE] - step)))
        if step + sizes[QUERIES] > sizes[SOURCE]:
            raise UsageError(
                f"Monotonic alignment needs step + T <= S, and {step} + {sizes[QUERIES]} > {sizes[SOURCE]}. "
                "Leave S free under [sizes], or lower `step` under [options]."
            )
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if _is_monotonic(case.options):
            aligned = np.arange(case.sizes[SOURCE]) <= _centres(case).max()
            return case.with_arrays({MASK: case.arrays[MASK] | aligned} if MASK in case.arrays else {})
        if "v_p" not in case.arrays:
            return case
        case, spread = case.with_arrays({"v_p": _SPREAD * case.arrays["v_p"]}), case.arrays["query"]
        for _ in range(_REDRAWS):
            if not (near := _clearance(case, _predicted(case, SINGLE).position.value) < MARGIN).any():
                break
            fresh = random.standard_normal(spread.shape) * max(np.sqrt(np.mean(spread**2)), 0.3)
            case = case.with_arrays({"query": np.where(near[..., None], fresh, case.arrays["query"])})
        return case

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return not _is_monotonic(case.options) or bool((_centres(case) < _lengths(case)).all())


def _is_monotonic(options: Options) -> bool:
    return options["alignment"] == "monotonic"


def _real(case: Case) -> Array:
    """[B, 1, S]"""
    return case.arrays.get(MASK, np.ones((case.sizes["B"], case.sizes[SOURCE]), bool))[:, None]


def _lengths(case: Case) -> Array:
    lengths: Array = _real(case).sum(-1)
    return lengths


def _predicted(case: Case, precision: Precision) -> _Prediction:
    width, query = case.sizes["Ap"], Ball.exact(case.arrays["query"], precision)
    shapes = {"W_p": (width, case.sizes["Dq"]), "b_p": (width,), "v_p": (width,)}
    W_p, b_p, v_p = (
        Ball.exact(case.arrays.get(n, np.zeros(shape)), precision) for n, shape in shapes.items()
    )
    hidden = (einsum("btq,aq->bta", query, W_p) + b_p.leading(case.sizes["Dq"])).tanh()
    share = monotone(lambda x: 0.5 + 0.5 * np.tanh(x / 2), einsum("bta,a->bt", hidden, v_p))
    share = widened(share, 2 * precision.unit)  # for a sigmoid through tanh
    return _Prediction(hidden, share, share * Ball.exact(_lengths(case), precision))


def _centres(case: Case) -> Array:
    """Of the windows, [B, T]."""
    if _is_monotonic(case.options):
        return np.tile(case.option("step") + np.arange(case.sizes[QUERIES]), (case.sizes["B"], 1))
    position, centre = _predicted(case, SINGLE).position.value, case.options["centre"]
    return position if centre == "exact" else np.floor(position + 0.5 * (centre == "round"))


def _clearance(case: Case, position: Array) -> Array:
    edge = position + 0.5 * (case.options["centre"] == "round")
    clearance: Array = np.abs(edge - edge.round())
    return clearance
