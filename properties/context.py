"""What a law works with: it runs cases on the subject, and compares what comes back."""

from collections.abc import Iterable, Mapping
from typing import NoReturn

import numpy as np

from harness.properties.capabilities import Capabilities
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.theory import Subject, Theory
from harness.properties.violation import Violation
from harness.spec.ball import RADII_ALLOWED, Ball
from harness.spec.case import AFTER, BEFORE, GRAD, UPSTREAM, CallStyle, Case, Observation, base_name
from harness.spec.precision import HALF_DTYPES, JUDGED_AS, Array, Precision

ONE_CALL = CallStyle()
Arrays = Mapping[str, Array]


class CheckContext:
    def __init__(
        self,
        theory: Theory,
        capabilities: Capabilities,
        subject: Subject,
        answers: OracleCache,
        grading: bool,
    ) -> None:
        self.theory = theory
        self.signature = theory.signature
        self.capabilities = capabilities
        self.subject = subject
        self.answers = answers
        self.grading = grading  # the course's rules are stricter than what can be asked of any module
        self.worst = 0.0  # the largest error compared, in radii
        self.inconclusive = self.conclusive = (
            0  # comparisons whose bound could, and could not, hide any fault
        )
        self._last: tuple[Case, Arrays] | None = None

    def attempt(self, case: Case, mode: CallStyle = ONE_CALL) -> Observation:
        seen = self.subject.run(case, mode)
        self._last = (case, seen.arrays)
        return seen

    def observe(self, case: Case, mode: CallStyle = ONE_CALL) -> Observation:
        seen = self.attempt(case, mode)
        if problem := seen.problem:
            # Few modules promise to work in every dtype, and refusing one gives no wrong answer.
            excused = (
                not self.grading and case.dtype != self.capabilities.dtypes[0] and problem.kind == "raised"
            )
            raise Violation(problem.message, case, problem=problem, hazard=excused)
        return seen

    def run(self, case: Case, mode: CallStyle = ONE_CALL) -> Arrays:
        return self.observe(case, mode).arrays

    def gradient_names(self, case: Case) -> list[str]:
        return [GRAD + name for name in self.capabilities.differentiable] if case.wants_gradients else []

    def oracle(self, case: Case, precision: Precision | None = None) -> dict[str, Ball]:
        return self.answers(case, precision or JUDGED_AS[case.dtype])

    def rerun_bounds(self, case: Case, seen: Arrays) -> dict[str, Ball]:
        """Where another run may land that should give the same as `seen`. Both runs round."""
        precision = JUDGED_AS[case.dtype]
        oracle = self.oracle(case) if "mapped" in self.capabilities else {}
        balls = {}
        for name in [*self.capabilities.outputs, *self.gradient_names(case)]:
            value = self.filled(case, name, seen).astype(np.float64)
            if name in oracle:
                radius = 2 * oracle[name].radius
            else:  # no oracle, so a generous share of the largest value; these cases are at unit scale
                size = max(1.0, float(np.abs(value).max(where=np.isfinite(value), initial=0)))
                radius = np.full(value.shape, (1024 * precision.unit + 16 * precision.storage) * size)
            balls[name] = Ball(value, radius, precision)
        return balls

    def score_size(self, case: Case) -> float:
        """How large a readable score may be."""
        if "mapped" not in self.capabilities:
            return 3.0
        scores = self.oracle(case)["scores"].value
        return float(np.abs(scores).max(where=self.theory.readable(case), initial=0))

    def filled(self, case: Case, name: str, seen: Arrays) -> Array:
        """A result, with zeros for a gradient that never arrived."""
        return seen[name] if name in seen else np.zeros(self.signature.shape(name, case.sizes))

    @staticmethod
    def without_nan(seen: Arrays) -> Arrays:
        """For laws that compare two runs. NaN in both is for another law to report."""
        return {
            name: a if np.isfinite(a).all() else np.nan_to_num(a, nan=-7, posinf=7, neginf=-7)
            for name, a in seen.items()
        }

    def match_oracle(self, case: Case, seen: Arrays, names: Iterable[str], when: str = "") -> None:
        oracle = self.oracle(case)
        self.close({name: oracle[name] for name in names}, seen, when)

    def close(self, expected: Mapping[str, Ball], seen: Arrays, when: str = "") -> None:
        """Each array lies within its bound."""
        for name, ball in expected.items():
            got = seen.get(name)
            distance = ball.distance(np.zeros(()) if got is None else got)
            worst = float(distance.max(initial=0))
            if (
                ball.precision.storage
                and np.median(ball.radius) * RADII_ALLOWED > np.abs(ball.value).max() / 2
            ):
                self.inconclusive += 1
            else:
                self.conclusive += 1
            if worst <= RADII_ALLOWED:
                self.worst = max(self.worst, worst)
            elif got is None:
                self.fail(f"{when}no gradient reaches {self.label(base_name(name))}", name, ball.value)
            else:
                # Of the elements that are out of bounds, the one that a reader will see first.
                error = np.where(
                    distance > RADII_ALLOWED, np.nan_to_num(np.abs(got - ball.value), nan=np.inf), -1
                )
                self._differs(name, ball.value, got, int(error.argmax()), when, "")

    def equal(self, name: str, expected: Array, got: Array, when: str = "") -> None:
        """Equal as numbers: zeros of either sign are the same, and NaN equals nothing."""
        if not (same := expected == got).all():
            self._differs(
                name, np.broadcast_to(expected, got.shape), got, int(same.argmin()), when, "exactly "
            )

    def zero(self, name: str, got: Array, where: Array, when: str = "") -> None:
        if ((got != 0) & where).any():
            self.equal(
                name, np.where(where, 0, np.nan_to_num(got)), np.where(where, got, np.nan_to_num(got)), when
            )

    def same(self, case: Case, first: Arrays, second: Arrays, when: str) -> None:
        """Two runs agree: exactly by the course's rules, and otherwise within the bound."""
        if not self.grading:
            self.close(self.rerun_bounds(case, first), second, when)
            return
        for name in [*self.capabilities.outputs, *self.gradient_names(case)]:
            self.equal(name, self.filled(case, name, first), self.filled(case, name, second), when)

    def unchanged(self, seen: Observation) -> None:
        """A watched call left its arguments as they were."""
        for name in seen.facts.get("changed", ()):
            before, after = seen.arrays[BEFORE + name], seen.arrays[AFTER + name]
            self.fail(f"the call changed its argument `{name}`", f"`{name}` after the call", before, after)

    def finite(self, seen: Arrays, when: str = "", hazard: bool = False) -> None:
        for name, got in seen.items():
            if not (finite := np.isfinite(got)).all():
                at = int(finite.argmin())
                self.fail(
                    f"{when}{self.element(name, got, at)} is {got.flat[at]}", name, got=got, hazard=hazard
                )

    def fail(
        self,
        message: str,
        name: str = "",
        expected: Array | None = None,
        got: Array | None = None,
        hazard: bool = False,
    ) -> NoReturn:
        assert self._last
        case, seen = self._last
        if case.dtype in HALF_DTYPES and case.dtype != self.capabilities.dtypes[0] and got is not None:
            hazard = hazard or not np.isfinite(got).all()  # overflow
        raise Violation(message, case, name, expected, got, seen, hazard=hazard)

    def label(self, name: str) -> str:
        """An array's name as the reader knows it."""
        base = base_name(name)
        own = self.capabilities.labels.get(base, base)
        prefix = {GRAD: "the gradient of ", UPSTREAM: "the gradient fed into "}.get(
            name.removesuffix(base), ""
        )
        return prefix + (base if own == base else f"{base} ({own})")

    def shown_axes(self, name: str, array: Array) -> list[tuple[int, str]]:
        """An array's axes with their positions, less those that the subject does not have."""
        try:
            axes = self.signature.axes(name)
        except KeyError:
            axes = ()
        if len(axes) != array.ndim:
            return [(at, "") for at in range(array.ndim)]
        ones = {axis for axis, size in self.capabilities.fixed.items() if size == 1}
        return [
            (at, axis)
            for at, axis in enumerate(axes)
            if array.shape[at] != 1 or not ones.issuperset(self.signature.factors([axis]))
        ]

    def element(self, name: str, array: Array, flat: int) -> str:
        index = np.unravel_index(flat, array.shape)
        where = ", ".join(str(index[at]) for at, _ in self.shown_axes(name, array))
        return f"{self.label(name)}{'' if self.label(name) == name else ' at '}[{where}]"

    def _differs(self, name: str, expected: Array, got: Array, at: int, when: str, how: str) -> NoReturn:
        pair = [array.flat[at].item() for array in (got, expected)]
        digits = next((n for n in range(4, 17) if f"{pair[0]:.{n}g}" != f"{pair[1]:.{n}g}"), 4)
        mine, wanted = (str(x) if isinstance(x, bool) else f"{x + 0.0:.{digits}g}" for x in pair)
        self.fail(
            f"{when}{self.element(name, got, at)} is {mine}, and should be {how}{wanted}", name, expected, got
        )
