"""Finds the dtypes, widths and lengths that code refuses on purpose, so that a run can leave them out."""

import linecache
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.base.errors import UsageError
from harness.base.expressions import one_of
from harness.calling.backends import FRAMEWORKS
from harness.calling.subject import CodeError, Subject
from harness.engine.causes import cause_of
from harness.fuzzing.ambiguity import is_deliberate
from harness.properties.inputs.cases import CaseBuilder
from harness.sandbox.ending import WorkerEnded
from harness.spec import QUERIES, SOURCE, Capabilities

Sizes = dict[str, int]
WIDTHS = (1, 2, 3, 4, 6, 8, 16, 24, 32, 40, 48, 64, 80, 96, 128, 160, 192, 256)
MULTIPLES = (2, 4, 8, 16, 32, 64, 128, 256)  # of which a length may have to be one
ODD = 3
# Widths and lengths that kernels take, the likeliest first.
_USUAL = ((64, ODD), (4, ODD), (128, ODD), (32, ODD), (16, ODD), (64, 256), (128, 256), (32, 256), (16, 256))
# How a library says it, from compiled code or from a line that is not the user's.
_SAYS_SO = re.compile(
    r"only supports?|(not|n't|un) ?support|not implemented for|no available kernel|power of (2|two)"
    r"|must be (a )?(multiple|divisible|at most|at least)|should have .*>=",
    re.IGNORECASE,
)
_ABOUT_VALUES = re.compile(r"(\b|is)(nan|inf|finite)\b|allclose|overflow", re.IGNORECASE)


def is_refusal(error: CodeError | None) -> bool:
    """An `assert` or a `raise`, or a library's own words for it. Never a shape that does not broadcast."""
    if not error or error.kind != "raised" or not error.stack:
        return False
    file, line, _ = error.stack[-1]
    if _ABOUT_VALUES.search(f"{linecache.getline(file, line)} {error.message}"):
        return False  # the code found its own results wrong
    is_a_slip = "operand type" in error.message or "AttributeError" in error.types
    is_an_assert = "AssertionError" in error.types and FRAMEWORKS.keys().isdisjoint(Path(file).parts)
    return is_an_assert or is_deliberate(error) or (bool(_SAYS_SO.search(error.message)) and not is_a_slip)


@dataclass
class RefusalSurvey:
    """Changes one thing at a time in an input that runs. What the binding fixes is left to the checks."""

    subject: Subject
    builder: CaseBuilder
    capabilities: Capabilities  # narrowed as refusals are found
    not_tested: list[str] = field(default_factory=list)
    _errors: dict[str, CodeError | None] = field(default_factory=dict)  # by input

    def run(self) -> None:
        # The checks report a hang, a death, and a binding that does not fit.
        with suppress(WorkerEnded, UsageError):
            if base := self._input_that_runs():
                self._survey_dtypes(base)
                self._survey_widths(base)
                self._survey_lengths(base)

    def _input_that_runs(self) -> Sizes | None:
        dtypes = self.capabilities.dtypes
        if not is_refusal(error := self._error(odd := self._sizes(ODD, ODD))):
            return None if error else odd
        usual = [odd, *(self._sizes(width, length) for width, length in _USUAL)]
        return next((sizes for dtype in dtypes for sizes in usual if not self._error(sizes, dtype)), None)

    def _survey_dtypes(self, base: Sizes) -> None:
        dtypes = self.capabilities.dtypes
        others = (base, self._sizes(64, base[SOURCE]), self._sizes(128, 256))
        refused = [d for d in dtypes if all(is_refusal(self._error(sizes, d)) for sizes in others)]
        if refused:
            self._leave_out(", ".join(refused), self._error(base, refused[0]))
            self.capabilities = self.capabilities.in_dtypes([d for d in dtypes if d not in refused])

    def _survey_widths(self, base: Sizes) -> None:
        axes = self._free("width")
        unequal = {axis: base[axis] * (number + 1) for number, axis in enumerate(axes)}
        trials = (dict.fromkeys(axes, ODD), dict.fromkeys(axes, WIDTHS[-1]), unequal)
        if not any(is_refusal(self._error(base | widths)) for widths in trials):
            return
        alone = {axis: self._taken(base, [axis]) for axis in axes}
        rigid = [axis for axis in axes if len(alone[axis]) == 1]
        if len(rigid) > 1 and len(together := self._taken(base, rigid)) > 1:
            error = self._error(base | {rigid[0]: next(n for n in together if n != base[rigid[0]])})
            self._leave_out(f"unequal {' and '.join(rigid)}", error)
            self._fix(dict.fromkeys(rigid[1:], rigid[0]))
            alone = {axis: taken for axis, taken in alone.items() if axis not in rigid} | {rigid[0]: together}
        for axis, taken in alone.items():
            errors = {self._fitted(base | {axis: n})[axis]: self._error(base | {axis: n}) for n in WIDTHS}
            if refused := [width for width in errors if width not in taken]:
                is_limit = min(refused) > max(taken)
                which = f"above {max(taken)}" if is_limit else f"other than {', '.join(map(str, taken))}"
                self._leave_out(f"{axis} {which}", errors[refused[0]])
                self._fix(
                    {axis: f"min({self._written(axis)}, {max(taken)})" if is_limit else one_of(axis, taken)}
                )

    def _taken(self, base: Sizes, axes: list[str]) -> list[int]:
        """A width at which the code crashes by accident is among them, for a check to report."""
        trials = (base | dict.fromkeys(axes, width) for width in (base[axes[0]], *WIDTHS))
        return sorted(
            {self._fitted(sizes)[axes[0]] for sizes in trials if not is_refusal(self._error(sizes))}
        )

    def _survey_lengths(self, base: Sizes) -> None:
        axes = self._free("queries") + self._free("source")

        def error_at(length: int) -> CodeError | None:
            return self._error(base | dict.fromkeys(axes, length))

        if not is_refusal(error := error_at(ODD)):
            return
        step = next((n for n in MULTIPLES if not is_refusal(error_at(n))), base[SOURCE])
        is_least = not is_refusal(error_at(step + 1))
        square = base | dict.fromkeys(axes, step)
        for axis in [axis for axis in axes if is_refusal(self._error(square | {axis: ODD}))] or axes:
            which = f"below {step}" if is_least else f"that is no multiple of {step}"
            self._leave_out(f"{axis} {which}", error)
            size = self._written(axis)
            self._fix(
                {axis: f"max({size}, {step})" if is_least else f"({size} + {step - 1}) // {step} * {step}"}
            )

    def _error(self, sizes: Sizes, dtype: str = "") -> CodeError | None:
        capabilities = self.capabilities.in_dtypes([dtype or self.capabilities.dtypes[0]])
        if (key := repr((capabilities.dtypes, self._fitted(sizes)))) not in self._errors:
            self._errors[key] = self.subject.run(self.builder.plain(capabilities, sizes, 0)).error
        return self._errors[key]

    def _sizes(self, width: int, length: int) -> Sizes:
        roles = self.capabilities.signature.roles
        lengths = {axis: length for axis in (QUERIES, SOURCE) if axis in roles}
        return {axis: width if role == "width" else 1 for axis, role in roles.items()} | lengths

    def _fitted(self, sizes: Sizes) -> Mapping[str, int]:
        options = {name: values[0] for name, values in self.capabilities.options.items()}
        return self.builder.formula.fit(self.capabilities.resolve(sizes), options, self.capabilities)

    def _free(self, role: str) -> list[str]:
        capabilities = self.capabilities
        axes = (axis for axis, its in capabilities.signature.roles.items() if its == role)
        return [axis for axis in axes if capabilities.is_free(axis) and not capabilities.choices(axis)]

    def _written(self, axis: str) -> str:
        return f"({self.capabilities.fixed.get(axis, axis)})"

    def _fix(self, sizes: Mapping[str, str]) -> None:
        self.capabilities = replace(self.capabilities, fixed={**self.capabilities.fixed, **sizes})

    def _leave_out(self, what: str, error: CodeError | None) -> None:
        assert error
        raised = cause_of(error)[0].removeprefix("the code is still a stub: it ").removeprefix("the code ")
        self.not_tested.append(f"{what} (the code refuses: it {raised.splitlines()[0][:160].rstrip('. :')})")
