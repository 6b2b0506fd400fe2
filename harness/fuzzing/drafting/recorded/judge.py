"""Tries a binding on a few cases, in this process."""

import sys
from dataclasses import dataclass, replace
from enum import IntEnum
from pkgutil import resolve_name

from harness.base.errors import UsageError
from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.torch_backend import BACKEND
from harness.calling.binding import Binding
from harness.fuzzing.drafting.trials import Trial, trial_of
from harness.spec import MASK, Case


class Fit(IntEnum):
    """How far a binding gets."""

    RAISES = 0
    RUNS = 1
    NUMBERS = 2  # the formula's, or any if no parameter is mapped


@dataclass
class Judge:
    """`sizes` are those of the example, which the code is known to take."""

    sizes: dict[str, int]
    problem: str = ""  # of the latest binding that raised

    def fit(self, binding: Binding, **sizes: int) -> Fit:
        return self._fit(trial_of(binding, FRAMEWORKS["torch"], self.sizes | sizes))

    def judges_padding(self, binding: Binding) -> bool:
        """Whether the results at padded queries are the formula's too."""
        trial = trial_of(binding, FRAMEWORKS["torch"], self.sizes)
        return self._fit(trial and replace(trial, spares_padding=False)) == Fit.NUMBERS

    def _fit(self, trial: Trial | None) -> Fit:
        if trial is None:
            return Fit.RAISES
        home = sys.modules[trial.spec.binding.target.partition(":")[0]]
        subject = resolve_name(trial.family.subject_class)(trial.spec, BACKEND(), home)
        try:
            seen = subject.run(case := _case(trial))
        except UsageError as error:
            self.problem = str(error)
            return Fit.RAISES
        if seen.error:
            self.problem = seen.error.message
            return Fit.RAISES
        agrees = not trial.spec.has_oracle or trial.agreeing(case, seen).issuperset(trial.spec.outputs)
        return Fit.NUMBERS if agrees else Fit.RUNS

    def best(self, bindings: list[Binding], **sizes: int) -> tuple[Binding | None, Fit]:
        """The first that gives the formula's numbers, or else the first that runs."""
        running = None
        for binding in bindings:
            if (fit := self.fit(binding, **sizes)) == Fit.NUMBERS:
                return binding, fit
            running = running or (binding if fit else None)
        return running, Fit.RUNS if running else Fit.RAISES


def _case(trial: Trial) -> Case:
    case = next(trial.telling_cases(masked=True))
    pads_on_the_left = MASK in case.arrays and "chunks" in case.options
    return case.with_arrays({MASK: case.arrays[MASK][:, ::-1]}) if pads_on_the_left else case
