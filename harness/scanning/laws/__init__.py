"""The checks of a scan. Each is a function of a model and a batch of any size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from harness.scanning.inputs.batch import Batch
from harness.scanning.law import ScanFinding
from harness.scanning.laws import basic, cache, causality, formula, gradients, padding
from harness.scanning.scanned import ScannedModel


@dataclass(frozen=True)
class Law:
    """A claim about a model, and the function that looks for what breaks it."""

    id: str
    find: Callable[[ScannedModel, Batch], Iterator[ScanFinding]]
    claim: str
    hint: str = ""
    after: tuple[str, ...] = ()  # a module that breaks one of these breaks this one for the same reason
    shrinks: bool = True


_MIXING = ("rows", "causality")
_PADDING = (*_MIXING, "padding-right", "padding-left")

FINITE = Law(
    "finite",
    basic.finite,
    "the output has no NaN",
    "Look for a query whose keys are all masked with -inf, and for a softmax that overflows.",
)
DETERMINISM = Law(
    "determinism",
    basic.determinism,
    "two calls in eval mode give the same result",
    "F.dropout needs `training=self.training`, and scaled_dot_product_attention needs `dropout_p=0`.",
)
LAWS = (
    FINITE,
    DETERMINISM,
    Law(
        "rows",
        basic.rows,
        "a row's result does not depend on the other rows",
        "Look for a reshape or a reduction that crosses the batch axis, and for one row's mask used for all.",
    ),
    Law(
        "causality",
        causality.causality,
        "a token's result does not depend on later tokens",
        "Query i may read keys 0 to i. Check the mask's diagonal, and that it is applied before the softmax.",
        after=("rows",),
    ),
    *(
        Law(
            f"padding-{side}",
            partial(padding.padding, side),
            f"what the padding on the {side} holds changes no real token",
            "Hide the padded keys before the softmax, with each row's own mask.",
            after=_PADDING,
        )
        for side in ("right", "left")
    ),
    Law(
        "padding-amount",
        padding.padding_amount,
        "a padded row gives the results that it gives alone",
        "Look for a scale, a mean or a position that is computed from the padded length.",
        after=_PADDING,
    ),
    Law(
        "cache-steps",
        cache.cache_steps,
        "tokens that are fed one at a time through the cache get the results of the full pass",
        "A new token's position, and its row of the mask, follow from how many tokens the cache holds.",
        after=_PADDING,
    ),
    Law(
        "cache-chunks",
        cache.cache_chunks,
        "tokens that are fed several at a time through the cache get the results of the full pass",
        "A chunk's causal mask is aligned at the bottom right, which `is_causal=True` is not. "
        "A recurrent state must carry over.",
        after=(*_MIXING, "cache-steps"),
    ),
    Law(
        "backends",
        basic.backends,
        "each attention back end gives the same result",
        "Check that every back end gets the mask, the scale and the bias.",
        after=_PADDING,
    ),
    Law(
        "gradients",
        gradients.gradients,
        "each layer's gradients follow its outputs",
        "Look for detach(), .data and no_grad, and at any backward pass that is written out.",
    ),
    Law(
        "formula",
        formula.formula,
        "each layer computes what the config and the other layers declare",
        shrinks=False,
    ),
)
