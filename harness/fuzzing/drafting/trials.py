"""Runs a guess on the code, in a worker, and holds the results against the oracle's."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from harness.base.errors import UsageError
from harness.calling.backends import FRAMEWORKS, Framework
from harness.calling.binding import Binding
from harness.calling.call_spec import CallSpec, capabilities_of
from harness.calling.errors import BindingError
from harness.calling.loading import CodeLocation
from harness.calling.messages import Load
from harness.calling.parsing import parse_binding
from harness.calling.subject import ONE_CALL, CodeError, Look, Observation, Request
from harness.engine.remote_subject import SubjectWorker
from harness.fuzzing.drafting.guess import Guess
from harness.properties.families import family_names, load_family
from harness.properties.family import Family
from harness.properties.inputs.cases import padding_of
from harness.sandbox.ending import WorkerEnded
from harness.spec import JUDGED_AS, MASK, PAIR_MASK, WEIGHTS, Capabilities, Case, Key, Scalar

# All different, so that a shape shows its axes; and no width is the sum of two others.
_SIZES = {
    "B": 4,
    "H": 3,
    "Hkv": 3,
    "G": 2,
    "T": 5,
    "S": 7,
    "D": 8,
    "Dv": 10,
    "E": 12,
    "Dq": 14,
    "Dk": 17,
    "A": 11,
}
_SIZES |= {"R": 3, "Din": 12, "Dout": 10}
_OTHER_SIZE = 9
_ALWAYS_SAID = ("layout", "score")  # options whose default no reader would assume
_HIDDEN = -1e4  # in an additive mask, anything lower says the same
_CLOSE = 1e-3  # guesses that differ give numbers far apart, and the checks judge precision later


@dataclass(frozen=True)
class Trial:
    """A guess, parsed."""

    family: Family
    spec: CallSpec
    capabilities: Capabilities
    sizes: Mapping[str, int]
    spares_padding: bool = True

    @property
    def has_padded_queries(self) -> bool:
        """Self-attention with padding, where right code may give a padded position any result."""
        takes = self.capabilities.arrays
        return self.spec.signature.optional.get("keys") == "query" and MASK in takes and "keys" not in takes

    def case(self, options: Mapping[str, Scalar] = {}, gradients: bool = False) -> Case:
        """Nothing is masked."""
        return self.family.builder.plain(self.capabilities, dict(self.sizes), 1, gradients, **options)

    def telling_cases(self, masked: bool) -> Iterator[Case]:
        """With each option that is passed at two of its values."""
        passed = {
            n: values[1] for n, values in self.capabilities.options.items() if values[1:] and n != "dropout"
        }
        for options in [{}, passed] if passed.keys() - {"chunks"} else [{}]:
            yield self._masked(self.case(options)) if masked else self.case(options)

    def _masked(self, case: Case) -> Case:
        """Every query may still read the first position."""
        if "tokens" in case.arrays:  # they hold padding already
            return case
        signature, capabilities, masks = self.spec.signature, self.capabilities, {}
        if MASK in capabilities.arrays:
            rows, length = signature.shape(MASK, case.sizes)
            longest = length - (case.option("padding") != "to_longest")
            masks[MASK] = np.arange(length) < longest - np.arange(rows)[:, None] % 3
        if PAIR_MASK in capabilities.arrays:
            varies = capabilities.pair_axes.issuperset
            shape = [
                case.sizes[a] if varies(signature.factors([a])) else 1 for a in signature.axes(PAIR_MASK)
            ]
            shape[-2:] = signature.shape(PAIR_MASK, case.sizes)[-2:]
            masks[PAIR_MASK] = (np.random.default_rng(0).random(shape) < 0.6) | (np.arange(shape[-1]) == 0)
        return case.with_arrays(masks)

    def agreeing(self, case: Case, seen: Observation) -> set[Key]:
        """The results that are the oracle's."""
        formula = self.family.formula
        with np.errstate(all="ignore"):
            truth = formula.oracle(case, JUDGED_AS[case.dtype])
        agreeing: set[Key] = set()
        for key, array in seen.results.items():
            if key in truth and array.shape == truth[key].value.shape:
                close = np.isclose(
                    np.maximum(array, _HIDDEN), np.maximum(truth[key].value, _HIDDEN), _CLOSE, _CLOSE
                )
                padded = (
                    padding_of(formula, case, str(key))
                    if self.spares_padding and self.has_padded_queries and key in self.spec.outputs
                    else None
                )
                close |= False if padded is None else padded
                agreeing |= {key} if close.all() else set()
        return agreeing


def trial_of(binding: Binding, framework: Framework, sizes: Mapping[str, int] = {}) -> Trial | None:
    """None for a binding that no code could fit. `sizes` take the place of the usual ones."""
    family = load_family(binding.family)
    try:
        spec = parse_binding(binding, family.formula.signature)
        capabilities = capabilities_of(spec, framework)
        options = {name: values[0] for name, values in capabilities.options.items()}
        chosen = {axis: sizes.get(axis) or _SIZES.get(axis, _OTHER_SIZE) for axis in spec.signature.roles}
        chosen = family.formula.fit(capabilities.resolve(chosen), options, capabilities)
    except (BindingError, UsageError):
        return None
    return Trial(family, spec, capabilities, chosen)


class Trials:
    """Tries guesses on the code of one module."""

    def __init__(self, worker: SubjectWorker, location: CodeLocation, framework: str) -> None:
        self._worker, self._location, self.framework = worker, location, FRAMEWORKS[framework]
        worker.preload([load_family(name).subject_class.partition(":")[0] for name in family_names()])
        self.count = 0
        self.ended = 0  # times that the code hung, or killed its worker

    def parsed(self, guess: Guess) -> Trial | None:
        return trial_of(guess.binding(), self.framework)

    def run(self, trial: Trial, case: Case, request: Request = ONE_CALL) -> Observation:
        self.count += 1
        load = Load(self._location, self.framework.name, trial.spec, trial.family.subject_class)
        try:
            return self._worker.subject(load).run(case, request)
        except WorkerEnded as ended:
            self.ended += 1
            return Observation(error=CodeError("raised", str(ended)))

    def probe(self, trial: Trial, called: bool) -> Observation:
        """What the code holds once it is built, and what it returns if it is `called`."""
        return self.run(trial, trial.case(), Look(called))

    def matched(self, guess: Guess, masked: bool) -> tuple[Guess, set[Key]]:
        """The guess with the fixed options under which most results agree with the oracle, and those."""
        if not (trial := self.parsed(guess)) or not trial.spec.has_oracle:
            return guess, set()
        fixed = self._fixed_options(guess, trial)
        left = {values: set[Key](trial.spec.outputs) for values in product(*fixed.values())}
        for case in trial.telling_cases(masked):
            if (seen := self.run(trial, case)).error:
                if (
                    seen.error.kind == "returned"
                    and WEIGHTS in trial.spec.outputs
                    and not trial.spec.constant
                ):
                    return self.matched(guess.having(constant=[WEIGHTS]), masked)  # they may be a plain array
                return guess, set()
            for values in left:
                tried = case.with_options(**dict(zip(fixed, values, strict=True)))
                if left[values] and trial.family.formula.admits(tried, trial.capabilities):
                    left[values] &= trial.agreeing(tried, seen)
                else:
                    left[values] = set()
            if not any(left.values()):
                return guess, set()
        best = max(left, key=lambda values: len(left[values]))
        defaults = trial.spec.signature.options
        options = {n: v for n, v in zip(fixed, best, strict=True) if v != defaults[n][0] or n in _ALWAYS_SAID}
        return replace(guess, options=options), left[best]

    def _fixed_options(self, guess: Guess, trial: Trial) -> Mapping[str, tuple[Scalar, ...]]:
        passed = {name for name, values in trial.capabilities.options.items() if values[1:]}
        known = trial.spec.signature.options.keys() - passed
        return {name: values for name, values in guess.form.settled.items() if name in known}
