"""One call in training mode, with the masks that it drew. Says what is wrong if no masks explain it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from harness.calling.subject import Forward
from harness.properties.chance import too_few, too_many
from harness.properties.context import NO_SYMPTOM, CheckContext, Inconclusive, NotApplicable
from harness.properties.dropout_masks import DrawnMasks, KeyGroups, MaskReader
from harness.spec import BATCH, QUERIES, SOURCE, WEIGHTS, Case, Results
from harness.spec.blocks.dropout import KEPT_OUTPUT, KEPT_WEIGHTS, UNKNOWN
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.formula import Balls

IN_TRAINING = "in training mode "
_LONG, _LONGEST = 16, 132  # keys. The longest reaches past two tiles of 64


def unmasked(case: Case) -> Case:
    return case.with_arrays({name: a | True for name, a in case.arrays.items() if a.dtype == bool})


def with_flatter_weights(case: Case) -> Case:
    """Whether a tiny weight was dropped cannot be read back."""
    names = case.arrays.keys() & ({"Wq", "b_q"} if "Wq" in case.arrays else {"query"})
    return case.with_arrays({name: case.arrays[name] / 8 for name in names})


def with_every_query(ctx: CheckContext, case: Case) -> Case:
    """The zeros at a query that the code is not given would look like dropout."""
    return case if ctx.formula.real_queries(case) is None else unmasked(case)


def prepared(ctx: CheckContext, case: Case) -> KeyGroups:
    """The case cut to as many keys as can be told apart, with values that do so."""
    if {WEIGHTS, LSE}.issuperset(ctx.capabilities.outputs):
        raise NotApplicable

    def cut(case: Case, axis: str, size: int) -> Case:
        if size >= case.sizes[axis] or not ctx.capabilities.is_free(axis):
            return case
        smaller = ctx.formula.resized(case, ctx.capabilities, axis, [*range(size)])
        return smaller if smaller and not ctx.formula.has_empty_row(smaller) else case

    case = with_every_query(ctx, case) if ctx.capabilities.demands.padded_queries else unmasked(case)
    groups = KeyGroups(case, ctx.capabilities)
    if case.sizes[SOURCE] >= _LONG:
        case = unmasked(case)  # a mask could hide the far keys, which are all that a long case is for
        if None in ctx.capabilities.options.get("window", ()):
            case = case.with_options(window=None)
        case = cut(cut(case, BATCH, 1), SOURCE, min(_LONGEST, groups.count * groups.size))
        case = cut(case, QUERIES, case.sizes[SOURCE] if case.option("causal") else 8)
    else:
        case = cut(case, SOURCE, groups.size)
    # Returned weights may be those before dropout or after it, so nothing is sent back through them.
    upstream = {name: fed * (name != WEIGHTS) for name, fed in case.upstream.items()}
    case = KeyGroups(replace(case, upstream=upstream), ctx.capabilities).separated()
    return KeyGroups(case, ctx.capabilities)


@dataclass(frozen=True)
class TrainingRun:
    """What a call gave, and the masks with which the formula gives the same."""

    case: Case
    seen: Results
    masks: DrawnMasks

    def truth(self, ctx: CheckContext, weights_dropped: bool = True) -> Balls:
        masks = {
            KEPT_WEIGHTS: self.masks.weights if weights_dropped else None,
            KEPT_OUTPUT: self.masks.output,
        }
        case = self.case.with_arrays({name: mask for name, mask in masks.items() if mask is not None})
        # Not through the expectation, which would keep an answer that no other run has a use for.
        case = case.with_options(output_dropout=self.masks.output_rate)
        return ctx.formula.oracle(case, ctx.capabilities.precision(case.dtype))


def training_run(ctx: CheckContext, groups: KeyGroups, draw: int = 0) -> TrainingRun:
    """A `draw` above 0 is a further call of the same module."""
    case, name = groups.case, groups.result
    seen = ctx.run(case, Forward(training=True, draw=draw, reuse=draw > 0))
    if not np.isfinite(seen[name]).all():
        message = f"{IN_TRAINING}the {name} holds NaN or inf, as when dropout multiplies a masked score by 0"
        ctx.fail(message, name, got=seen[name], symptom="not finite")
    reader = MaskReader(groups, ctx.expect.truth(case.forward_only()), seen[name])
    rate, declared = case.option("dropout"), case.option("output_dropout")
    declared = rate if declared is True else declared if name == "output" else 0.0
    zeros, tries = reader.zeros()

    def explained(output_rate: float) -> DrawnMasks | None:
        if output_rate and (too_few(zeros, tries, output_rate) or too_many(zeros, tries, output_rate)):
            return None
        masks = reader.masks(1 / (1 - rate) / (1 - output_rate), output_rate > 0)
        return masks and replace(masks, output_rate=output_rate)

    masks = explained(declared or 0.0)
    if not masks and declared is None:  # the output may have dropout too, at any rate
        masks = explained(rate) or _at_its_own_rate(reader, rate, explained)
    return TrainingRun(case, seen, masks or _refuse(ctx, groups, reader, seen, declared))


def _at_its_own_rate(
    reader: MaskReader, rate: float, explained: Callable[[float], DrawnMasks | None]
) -> DrawnMasks | None:
    """With the rate of dropout on the output that the scale of the result implies."""
    if np.isnan(scale := reader.likeliest_scale()):
        raise Inconclusive(
            "the output is too narrow to show if it has dropout: set the option `output_dropout`"
        )
    for implied in (round(1 - 1 / (1 - rate) / scale, digits) for digits in (2, 3) if scale > 0):
        # The weights must be dropped as well, and not just be scaled as if they were.
        if 0 < implied < 1 and (masks := explained(implied)) and not too_many(*kept_of(masks), 1 - rate):
            return masks
    return None


def kept_of(masks: DrawnMasks) -> tuple[int, int]:
    """How many weights were surely kept, of how many."""
    return int((masks.weights[masks.telling] == 1).sum()), int(masks.telling.sum())


def nearest_share(masks: DrawnMasks, *candidates: float) -> float:
    """The one that is nearest to the share of the weights that were kept."""
    # Beside dropout on the output, a row that lost every weight reads as unknown.
    is_blank = ((masks.weights == UNKNOWN) | ~masks.telling).all(-1, keepdims=True)
    weights = np.where(is_blank, 0, masks.weights)[masks.telling]
    kept, dropped = ((weights == value).sum() for value in (1, 0))
    return min(candidates, key=lambda share: abs(share * (kept + dropped) - kept))


def _refuse(
    ctx: CheckContext, groups: KeyGroups, reader: MaskReader, seen: Results, declared: float | None
) -> NoReturn:
    """Says what the code does instead. The symptom is the same whatever masks it draws."""
    name, rate = groups.result, groups.case.option("dropout")
    zeros, tries = reader.zeros()

    def fail(symptom: str, message: str) -> NoReturn:
        ctx.fail(IN_TRAINING + message, name, got=seen[name], symptom=symptom)

    # The code's own, so that this is seen also where eval mode has a fault.
    if np.allclose(seen[name], ctx.run(groups.case.forward_only())[name], rtol=1e-2, atol=1e-3):
        fail("absent", f"nothing is dropped, at a rate of {rate:g}: the {name} is that of eval mode")
    if masks := reader.masks(scale := reader.likeliest_scale(), zeros > 0):
        if zeros and declared != 0:
            scale *= 1 - (declared or rate)
        share = nearest_share(masks, min(1, 1 / scale), 1 - rate, rate, 1)
        if zeros and share == 1:
            symptom = "on the output" if name == "output" else "on the read"
            fail(symptom, f"dropout sets elements of the {name} to 0, and no weights")
        if zeros and declared == 0:
            fail("also on the read", f"dropout sets elements of the {name} to 0, besides weights")
        if abs(scale * (1 - rate) - 1) < 0.005:
            drops = (
                f"{zeros} of {tries} elements of the output are dropped, at a rate of {declared or rate:g}"
            )
            fail("output rate" if zeros else "output not dropped", drops)
        if declared and not zeros and abs(scale - 1) > 0.005 and share == 1 - rate:
            fail(NO_SYMPTOM, "the weights are scaled wrongly, and the output has no dropout")
        factors = f"multiplied by {scale:.3g}, and should be by 1 / (1 - {rate:g}) = {1 / (1 - rate):.3g}"
        fail(f"scale {scale:.2f}, keeps {share:.2f}", f"the weights that are kept are {factors}")
    if (read := reader.read_weights()) is None:
        fail("on the read", f"the {name} is no weighted sum of the values, so dropout acts on something else")
    found, right = read
    several = (right > 0).sum(-1) > 1
    if several.sum() > 4 and np.ptp(sums := found[several].sum(-1)) < 0.01 * sums.mean():
        left = right * (np.abs(found) > 1e-4)  # a sharper softmax has tiny weights too, but not in proportion
        in_proportion = np.abs(found * left.sum(-1, keepdims=True) - left * sums.mean()).max() < 0.02
        if in_proportion and ((left == 0) & (right > 0.02)).any():
            fail("renormalised", "some weights are dropped, and those of a row still sum to 1")
        if np.abs(found / found.sum(-1, keepdims=True) - right).max() > 0.01:
            fail("before the softmax", "the weights change, but none is 0 and those of a row still sum to 1")
    if (np.abs(found[right == 0]) > 1e-3).any():
        fail("reads masked", "a masked position is read")
    fail(
        NO_SYMPTOM, f"no choice of weights to drop, with the rest divided by 1 - {rate:g}, gives this {name}"
    )
