"""Hard attention: each query reads one position, the likeliest or one drawn from the softmax."""

from collections.abc import Iterator

import numpy as np

from harness.spec import WEIGHTS, Array, Capabilities, Case, Results
from harness.spec.ball import RADII_ALLOWED, Ball, einsum
from harness.spec.block import Block, OraclePass, Random, Slot
from harness.spec.blocks.dot_product import DotProduct
from harness.spec.blocks.masks import Masks
from harness.spec.blocks.read import Read
from harness.spec.blocks.softmax import softmax_backward
from harness.spec.elementwise import logarithm, step_of, widened
from harness.spec.formula import Formula

INDEX = "index"  # a result. Among a case's arrays, it tells the oracle what the code drew
MARGIN = 0.2  # from a row's largest score to the next
LOG_GUARD = 1e-8  # that right code may add to a probability
_REDRAWS = 30
_SPREAD = 1.5  # the standard deviation of the scores
_PAIRS = ("B", "T", "S")
_MASKS = Masks(_PAIRS)


class PlainScores(Block):
    """scores = scale * query . key, or the given logits."""

    slot = Slot.SCORE
    options = {"scale": DotProduct.options["scale"]}
    inputs = {"query": ("B", "T", "D"), "keys": ("B", "S", "D"), "logits": _PAIRS}
    steps = {"scores": _PAIRS}
    optional = {"logits": None}
    stands_for = {"logits": ("query", "keys")}
    needed_if = {"values": "logits and context"}
    variants = {"logits": ("logits",)}

    def run(self, p: OraclePass) -> Iterator[None]:
        query, keys, scale = p.values["query"], p.values["keys"] * 1.0, _scale(p.case)
        p.values["scores"] = p.values.get("logits") or einsum("btd,bsd->bts", query.scaled(scale), keys)
        yield
        d_scores = p.gradients["logits"] = p.gradients["scores"]
        if "logits" not in p.values:
            p.add_gradient("query", einsum("bts,bsd->btd", d_scores.scaled(scale), keys))
            p.add_gradient("keys", einsum("bts,btd->bsd", d_scores.scaled(scale), query * 1.0))


class OnePosition(Block):
    """probabilities = softmax((scores + noise) / temperature), and weights = 1 at the chosen index alone."""

    slot = Slot.NORMALISE
    options = {
        "sample": (False, True),
        "gumbel": (False, True),  # it samples by adding noise of its own, which is then in the softmax too
        "straight_through": (False, True),
        "temperature": (1.0, 2.0, 0.5),
    }
    constants = {"noise": _PAIRS}
    outputs = {WEIGHTS: _PAIRS, "probabilities": _PAIRS, INDEX: _PAIRS[:2], "log_prob": _PAIRS[:2]}
    without_gradient = (INDEX,)
    variants = {
        **{name: (name,) for name in ("sample", "straight_through", "noise")},
        "gumbel": ("sample", "gumbel", "straight_through"),
    }
    switch = "sample"
    breaks = ("deterministic", "padding-content", "row-independence", "float64", "half-precision")

    def run(self, p: OraclePass) -> Iterator[None]:
        case, factor = p.case, 1 / p.case.option("temperature")
        noisy = p.values["scores"] + p.value("noise")
        soft = noisy.scaled(factor).softmax(p.readable)
        law = noisy.softmax(p.readable) if has_own_noise(case) else soft  # of the draws
        index = case.arrays.get(INDEX, soft.value.argmax(-1))
        chosen = np.arange(case.sizes["S"]) == index[..., None]
        # Where rounding could change the largest, any of the contenders will do.
        slack = RADII_ALLOWED * soft.radius
        contends = (soft.value + slack >= (soft.value - slack).max(-1, keepdims=True)) & p.readable
        undecided = (contends.sum(-1) > 1) & (INDEX not in case.arrays)
        weights = Ball(1.0 * chosen, 1.0 * (contends & undecided[..., None]), p.precision)
        logs = logarithm(widened(law, LOG_GUARD)).where(p.readable, p.zeros("scores"))
        p.values |= {
            WEIGHTS: widened(weights, 2 * step_of(soft) * chosen),  # for 1 - soft + soft
            "probabilities": law,
            INDEX: Ball(1.0 * index, 1.0 * undecided * case.sizes["S"], p.precision),
            "log_prob": (weights * logs).sum(-1),
        }
        yield
        d_log = p.gradient("log_prob")[..., None]
        d_log = widened(d_log, d_log.reach * (chosen * logs.radius).sum(-1, keepdims=True))
        d_law = softmax_backward(law, p.gradient("probabilities")) + d_log * (weights - law)
        d_scores = d_law.scaled(1.0 if has_own_noise(case) else factor)
        if case.option("straight_through"):
            relaxed = (
                widened(soft, 1.0 * p.readable) if has_own_noise(case) else soft
            )  # the noise is not known
            d_scores = d_scores + softmax_backward(relaxed, p.gradients[WEIGHTS]).scaled(factor)
        p.gradients["scores"] = d_scores

    def shows_work(self, case: Case, results: Results) -> bool | None:
        """Draws hide how the results depend on the inputs. So rows need only read different positions."""
        if not case.option("sample"):
            return None
        if "context" in results:
            read = case.arrays.get("values", case.arrays["keys"])
            picked = np.isclose(results["context"][:, :, None], read[:, None], atol=1e-4).all(-1)
        elif INDEX in results:
            picked = results[INDEX][..., None] == np.arange(case.sizes["S"])
        else:
            picked = np.isclose(results.get(WEIGHTS, np.zeros((1, 1, 1))), 1)
        return bool((picked.sum(-1) == 1).all() and len(np.unique(picked.argmax(-1))) > 1)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Each row's largest score stands clear of the rest."""
        if "noise" in capabilities.arrays:
            case = case.with_arrays({"noise": random.gumbel(size=[case.sizes[axis] for axis in _PAIRS])})
        name = "logits" if "logits" in case.arrays else "query"
        spread = _SPREAD if name == "logits" else _SPREAD / (_scale(case) * case.sizes["D"] ** 0.5)
        readable, array = _MASKS.visible(capabilities.signature, case), spread * case.arrays[name]
        for _ in range(_REDRAWS):
            scores = array if name == "logits" else _scale(case) * array @ case.arrays["keys"].mT
            scores = np.where(
                True if readable is None else readable, scores + case.arrays.get("noise", 0), -1e9
            )
            close: Array = (scores > scores.max(-1, keepdims=True) - MARGIN).sum(-1, keepdims=True) > 1
            if not close.any():
                break
            array = np.where(close, spread * random.standard_normal(array.shape), array)
        return case.with_arrays({name: array})


def has_own_noise(case: Case) -> bool:
    return bool(case.option("sample") and case.option("gumbel"))


def _scale(case: Case) -> float:
    return float(case.sizes["D"] ** -0.5 if case.option("scale") is None else case.option("scale"))


FORMULA = Formula(
    [PlainScores(), _MASKS, OnePosition(), Read()],
    roles={"B": "batch", "T": "queries", "S": "source"},
    widths=("D", "Dv"),
    largest=_PAIRS,
)
