"""A user's FlexAttention `score_mod`. The file's name puts it after the soft cap."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from harness.base.errors import UsageError
from harness.spec import QUERIES, Array, Case, Signature
from harness.spec.ball import Ball
from harness.spec.block import OraclePass, Probe, Slot
from harness.spec.blocks.mask_mod import MaskMod, UserMod
from harness.spec.mod import SCORE_MOD, Mod
from harness.spec.mod_bounds import bounded

# 3 tanh(score / 2) + sin(q_idx - 2 kv_idx + h + 3 b)
_EXAMPLE = Mod(
    (
        *(("truediv", "score", 2), ("tanh", "%0"), ("mul", "%1", 3), ("mul", "kv_idx", -2), ("mul", "b", 3)),
        *(
            ("add", "%3", "q_idx"),
            ("add", "%4", "h"),
            ("add", "%5", "%6"),
            ("sin", "%7"),
            ("add", "%2", "%8"),
        ),
    )
)


class ScoreMod(UserMod):
    """scores = score_mod(scores, b, h, q_idx, kv_idx), before any bias. Where it gives -inf, it masks."""

    name = SCORE_MOD
    slot = Slot.MODIFY
    options = {SCORE_MOD: (False, True)}
    mods = {SCORE_MOD: _EXAMPLE}
    variants = {SCORE_MOD: (SCORE_MOD,)}
    switch = SCORE_MOD
    breaks = (*MaskMod.breaks, "wider-padding", "score-shift", "query-dependence", "source-dependence")
    probes = (
        Probe(SCORE_MOD, options={SCORE_MOD: bool}),
        Probe(SCORE_MOD, options={SCORE_MOD: bool, "causal": bool}),
        Probe(SCORE_MOD, sizes={QUERIES: 6}, options={SCORE_MOD: bool, "align": "bottom_right".__eq__}),
    )

    def visible(self, signature: Signature, case: Case) -> Array | None:
        if not case.option(SCORE_MOD):
            return None
        with self.indices(case) as indices:
            return ~np.isneginf(signature.mods[SCORE_MOD](np.ones(()), *indices))

    def levelled(self, case: Case) -> Case | None:
        return None if case.option(SCORE_MOD) else case

    def run(self, p: OraclePass) -> Iterator[None]:
        """As the tangent at each score, so that every arithmetic carries its own errors through."""
        if not p.case.option(SCORE_MOD):
            return
        scores, mod = p.values["scores"], p.signature.mods[SCORE_MOD]
        is_worst_case = type(scores) is Ball  # the others round what is added to the scores by themselves
        precision = p.precision if is_worst_case else replace(p.precision, storage=0.0)
        exact = scores.value.astype(float)
        with self.indices(p.case) as indices, np.errstate(all="ignore"):
            at = partial(bounded, mod, indices=indices, precision=precision)
            value, slope, error = at(exact)
            # Between the ends of a score's ball the function may bend, or have a corner.
            bend = turn = np.zeros(())
            for move in (scores.radius, -scores.radius) if is_worst_case else ():
                end = at(exact + move)
                bend = np.fmax(bend, np.abs(end.value - value - slope * move))
                turn = np.fmax(turn, np.abs(end.slope - slope))
            if (lost := p.readable & np.isfinite(exact) & ~np.isfinite(value)).any():
                _refuse(lost, exact, value, indices)
            # A slope such as 1 - tanh^2 keeps the rounding of its larger term.
            turn = turn + len(mod.steps) * (precision.unit + precision.storage) * np.fmax(np.abs(slope), 1)
            rest, radius, slope, turn = (
                np.where(p.readable & np.isfinite(part), part, 0)
                for part in (value - slope * exact, error + bend, slope, turn)
            )
        p.values["scores"] = scores * Ball.exact(slope, p.precision) + Ball(rest, radius, p.precision)
        yield
        p.gradients["scores"] = p.gradients["scores"] * Ball(slope, turn, p.precision)


def _refuse(lost: Array, scores: Array, values: Array, indices: tuple[Array, ...]) -> None:
    at = tuple(np.argwhere(lost)[0])
    given = ", ".join(str(axis.flat[n]) for axis, n in zip(indices, at, strict=True))
    raise UsageError(
        f"score_mod({scores[at]:.4g}, {given}) is {values[at]}, at a key that may be read. It must be finite "
        "there, or -inf whatever the score is. Correct it, or mask such keys."
    )


SHARED = ScoreMod()
