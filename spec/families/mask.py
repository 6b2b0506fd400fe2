"""Mask builders. A query reads a key only where padding, causality, the window and a given mask all allow."""

from collections.abc import Iterator

import numpy as np

from harness.spec import MASK, PAIR_MASK, Array, Capabilities, Case, Results
from harness.spec.ball import Ball
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.blocks.alignment import distances
from harness.spec.formula import Formula

_PAIRS = ("B", "H", "T", "S")
_VOCABULARY = 6  # small, so that real tokens often are 0, or lie on either side of the pad id


class BuiltMask(Block):
    """One mask, in each of three forms."""

    slot = Slot.VISIBLE
    options = {
        "causal": (False, True),
        "align": ("top_left", "bottom_right"),
        "offset": (0, 1, 2, 5),
        "pad_id": (0, 1, 3),
        "window": (3, 1, 2, 5, 20),
        "padding": ("anywhere", "right", "to_longest"),
        "hides_padded_queries": (False, True),
        "boolean": (False, True),
        "broadcast": (False, True),
    }
    inputs = {"x": ("B", "S", "D"), "query": ("B", "T", "D")}  # for code that reads its sizes off them
    constants = {MASK: ("B", "S"), PAIR_MASK: _PAIRS, "tokens": ("B", "S"), "query_tokens": ("B", "T")}
    outputs = dict.fromkeys(("keep_mask", "pad_mask", "additive_mask"), _PAIRS)
    optional = dict.fromkeys(inputs)
    without_gradient = tuple(outputs)

    def run(self, p: OraclePass) -> Iterator[None]:
        case = p.case
        behind, real = distances(case) + case.option("offset"), _real_keys(case)
        keep = real[:, None, None, :] & case.arrays.get(PAIR_MASK, True)
        if case.option("causal"):
            keep = keep & (behind >= 0)
        if window := case.option("window"):
            keep = keep & (np.abs(behind) < window)
        if case.option("hides_padded_queries"):
            asking = case.arrays["query_tokens"] != case.option("pad_id") if _has_queries(case) else real
            keep = keep & asking[:, None, :, None]
        keep = np.broadcast_to(keep, p.signature.shape("keep_mask", case.sizes))
        forms = {"keep_mask": keep, "pad_mask": ~keep, "additive_mask": np.where(keep, 0, -np.inf)}
        p.values |= {name: Ball.exact(form, p.precision) for name, form in forms.items()}
        yield

    def shows_work(self, case: Case, results: Results) -> bool | None:
        return any(len(np.unique(mask)) > 1 for mask in results.values())

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        if options.get("hides_padded_queries") and "query_tokens" not in capabilities.arrays:
            return sizes | dict.fromkeys("TS", sizes["S" if capabilities.is_free("T") else "T"])
        least = _least_keys(sizes["T"], options, capabilities)
        if capabilities.is_free("S"):
            return sizes | {"S": max(sizes["S"], least)}
        return sizes | {"T": max(1, sizes["T"] - max(0, least - sizes["S"]))}

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        style, pad_id = case.option("padding", "anywhere"), case.option("pad_id")
        for name in ("tokens", "query_tokens"):
            batch, length = shape = capabilities.signature.shape(name, case.sizes)
            real = np.arange(length) <= random.randint(length, size=(batch, 1))
            if style == "anywhere" and random.random_sample() < 0.5:
                real = np.take_along_axis(real, random.random_sample(shape).argsort(), 1)
            if name == "tokens" and MASK in case.arrays:
                real = case.arrays[MASK].copy()
            real = real if style == "anywhere" else _on_the_right(real)
            real[random.randint(batch)] |= style == "to_longest"
            words = random.choice([word for word in range(_VOCABULARY) if word != pad_id], shape)
            drawn = {name: np.where(real, words, pad_id), **({MASK: real} if name == "tokens" else {})}
            case = case.with_arrays({n: array for n, array in drawn.items() if n in capabilities.arrays})
        return case

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        style, real = case.option("padding", "anywhere"), _real_keys(case)
        queries, keys = case.sizes["T"], case.sizes["S"]
        by_tokens, by_mask = (_real_keys(case.without(name)) for name in (MASK, "tokens"))
        return bool(
            real.any(1).all()
            and (not {MASK, "tokens"} <= case.arrays.keys() or np.array_equal(by_tokens, by_mask))
            and (style == "anywhere" or np.array_equal(real, _on_the_right(real)))
            and (style != "to_longest" or real.all(1).any())
            and (not case.option("hides_padded_queries") or _has_queries(case) or queries == keys)
            and keys >= _least_keys(queries, case.options, capabilities)
        )


def _real_keys(case: Case) -> Array:
    """[B, S]: False at padding."""
    real: Array = case.arrays.get(MASK, np.ones((case.sizes["B"], case.sizes["S"]), bool))
    return real & (case.arrays["tokens"] != case.option("pad_id")) if "tokens" in case.arrays else real


def _has_queries(case: Case) -> bool:
    return "query_tokens" in case.arrays


def _on_the_right(real: Array) -> Array:
    """The same lengths, with all the padding at the end."""
    return np.sort(real, 1)[:, ::-1].copy()


def _least_keys(queries: int, options: Options, capabilities: Capabilities) -> int:
    """Where queries have positions among the keys, code may refuse one that lies past the last key."""
    offset = options["offset"]
    placed = offset or options.get("window") or options["align"] == "bottom_right"
    if "S" in capabilities.tied_to("T") or not (placed or len(capabilities.options["offset"]) > 1):
        return 1
    return queries + (offset if isinstance(offset, int) else 0)


FORMULA = Formula(
    [BuiltMask()],
    roles={"B": "batch", "H": "heads", "T": "queries", "S": "source"},
    widths=("D",),
    largest=_PAIRS,
    core_options=("causal", "align", "offset", "pad_id"),
)
