"""Finds the one parameter whose change makes the formula give the code's results."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from harness.properties.context import CheckContext, Violation
from harness.properties.labels import label
from harness.spec import SOURCE, Array, Case, Gradient, Key, Results, Scalar
from harness.spec.blocks.dot_product import scale_of
from harness.spec.estimates import FusedRun
from harness.spec.large_case import LargeCase
from harness.spec.precision import SINGLE

FEWEST_NUMBERS = 24  # with fewer, one parameter fits almost anything
LEFT_OVER = 0.6  # of the error, at most
# Several may fit a faint fault. Unless one leaves little of the error, a closer one takes its place.
CERTAIN, CLOSER = 0.15, 0.8
COARSE_STEPS, FINE_STEPS = 9, 16
GOLDEN = (5**0.5 - 1) / 2


@dataclass
class ParameterFit:
    """For the result `key`, which is wrong in `seen`. A fit is told only if the check would pass with it."""

    ctx: CheckContext
    case: Case
    key: Key
    seen: Results

    def __post_init__(self) -> None:
        self._got = self.seen[self.key].astype(float)
        self._truth = self._formula(self.case)
        # Each row counts by its own size, or the first rows of causal attention would decide alone.
        sizes = np.sqrt((self._truth**2).mean(-1, keepdims=True))
        self._shares = 1 / (sizes + sizes.mean() + SINGLE.tiny)

    def explanation(self, windows: Sequence[int] = ()) -> str:
        """`windows` are worth trying besides the usual ones."""
        if np.count_nonzero(self._truth) < FEWEST_NUMBERS or not np.isfinite(self._got).all():
            return ""
        said, whole = "", self._error(self._truth)
        most = LEFT_OVER * whole
        if factor := self._factor():
            said = f"{label(self.ctx.capabilities, self.key)} is {_times(factor)} times what it should be"
            most = CLOSER * self._error(self._truth * factor)
            if most < CERTAIN * whole:
                return said
        subject = "the backward pass" if isinstance(self.key, Gradient) else "the code"
        for changed, words in self._candidates(windows):
            other = self.case.with_options(**changed)
            if (error := self._error(self._formula(other))) < most and self._passes(other, self._got):
                said, most = f"{subject} {words}", CLOSER * error
                if most < CERTAIN * whole:
                    break
        return said

    def _factor(self) -> float | None:
        got, truth = self._got * self._shares, self._truth * self._shares
        factor = float((got * truth).sum() / (truth * truth).sum())
        fits = abs(factor) > 1e-3 and self._error(self._truth * factor) < LEFT_OVER * self._error(self._truth)
        return factor if fits and self._passes(self.case, self._got / factor) else None

    def _candidates(self, windows: Sequence[int]) -> Iterator[tuple[dict[str, Scalar], str]]:
        case, known = self.case, self.ctx.signature.options
        window = case.option("window")
        if window and case.sizes[SOURCE] < 2 * window:  # too few keys to tell the two apart
            yield {"window": None}, f"acts as with a window of more than {window:,}, or with none"
        for name in ("causal", "align", "window", "softcap", "scale", "temperature"):
            first, *others = known.get(name, (None,))
            if name in case.options and (value := case.options[name]) != first:
                yield {name: first}, f"ignores {name}={case.option(name)}: it acts as with {name}={first}"
            elif name in case.options and len(others) == 1:
                yield {name: others[0]}, f"acts as with {name}={others[0]}, where it is given {value}"
        near = [window + 1, window - 1] if window else []
        for fitted in (w for w in dict.fromkeys([*near, *windows]) if w > 0 and "window" in known):
            yield {"window": fitted}, f"acts as with a window of {fitted:,}, where it should have {window}"
        if "scale" in known:
            scale = scale_of(case) * case.option("temperature", 1.0)
            ratio = self._best(lambda ratio: {"scale": scale * ratio}, 1 / 32, 32)
            words = f"is {_times(ratio)} times what it should be ({scale * ratio:.4g} for {scale:.4g})"
            yield {"scale": scale * ratio}, f"acts as with a scale that {words}"
        if "softcap" in known:
            cap = self._best(lambda cap: {"softcap": cap}, 0.5, 500)
            words = f"acts as with a softcap of {cap:.3g}, where it should have {case.option('softcap')}"
            yield {"softcap": cap}, words

    def _best(self, options: Callable[[float], dict[str, Scalar]], low: float, high: float) -> float:
        """A coarse grid on the logarithm, and then a golden-section search."""

        def error(at: float) -> float:
            return self._error(self._formula(self.case.with_options(**options(float(np.exp(at))))))

        grid, step = np.linspace(np.log(low), np.log(high), COARSE_STEPS, retstep=True)
        middle = min(grid, key=error)
        near, far = middle - step, middle + step
        best = near + GOLDEN * (far - near)
        least = error(best)
        # float32 tells smaller differences than half precision, and needs a closer fit to pass.
        for _ in range(FINE_STEPS * (1 if "16" in self.case.dtype else 2)):
            tried = near + far - best
            if (found := error(tried)) < least:
                far, best, least = best, tried, found
            else:
                near, far = far, tried
        return float(np.exp(best))

    def _formula(self, case: Case) -> Array:
        """In float32, which is close enough to fit by."""
        formula, signature = self.ctx.formula, self.ctx.signature
        case = case if isinstance(self.key, Gradient) else case.forward_only()
        p = formula.run(case.at_rows() if isinstance(case, LargeCase) else case, SINGLE, FusedRun)
        value = formula.answers(p, signature.outputs)[self.key].value
        if isinstance(case, LargeCase) and isinstance(self.key, Gradient):
            value = case.sample(signature, self.key, value)
        return value.astype(float)

    def _error(self, fitted: Array) -> float:
        return float(np.linalg.norm((self._got - fitted) * self._shares))

    def _passes(self, case: Case, got: Array) -> bool:
        if isinstance(case, LargeCase):
            return self.ctx.calibrated(case)[self.key].share(got) <= 1
        with suppress(Violation):
            self.ctx.match_oracle(case, {self.key: got}, [self.key])
            return True
        return False


def _times(ratio: float) -> str:
    """With enough digits to differ from 1."""
    return next((text for digits in (3, 4, 5) if (text := f"{ratio:.{digits}g}") != "1"), "1")
