"""How code is told whether it is training, and where it gets its random numbers."""

import random
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.calling.backends.numpy_backend import Backend
from harness.calling.call_spec import CallSpec
from harness.calling.errors import BindingError
from harness.calling.subject import Forward
from harness.spec import Case, Scalar

RATE, OUTPUT_RATE = "dropout", "output_dropout"
VARIABLES = ("training", "seed", "rng")
# Not 0.5, at which the rate cannot be told from the share that is kept.
_RATES = (0.0, 0.25, 0.7)


def training_options(spec: CallSpec) -> dict[str, tuple[Scalar, ...]]:
    """The rates to try. Raises BindingError if training mode cannot be run by this binding."""
    if not spec.binding.train:
        return {}
    if RATE not in spec.options:
        raise BindingError("train", "this family has no dropout, so it has no training mode. Delete the key.")
    is_free = RATE not in spec.binding.options and RATE in spec.built_from | spec.called_with
    rates = _RATES if is_free else spec.options[RATE]
    for name, values in ((RATE, rates), (OUTPUT_RATE, spec.options.get(OUTPUT_RATE, ()))):
        for value in values:
            is_rate = isinstance(value, int | float) and 0 <= value < 1
            if (value, name) != (True, OUTPUT_RATE) and not is_rate:
                raise BindingError(
                    f"options.{name}", f"{value!r} is no rate. Give a number from 0 to below 1."
                )
    if not any(rates):
        raise BindingError(
            "train",
            'it needs a dropout rate above 0. Pass "dropout" in `init` or `call`, in place of a number, as '
            'in init = { p = "dropout" }. If the code fixes its rate, state it: options = { dropout = 0.1 }.',
        )
    return {RATE: rates}


class TrainingMode:
    """The mode and the seed of a subject's current run."""

    def __init__(self, spec: CallSpec, backend: Backend) -> None:
        self._spec, self._backend = spec, backend
        self._training, self._seed = False, 0
        # Without `train`, a text in `init` that is spelt like a variable is only a text.
        named = spec.called_with - spec.carried | (spec.built_from if spec.binding.train else set())
        self._variables = named.intersection(VARIABLES)
        self._is_told = "training" in self._variables or any(
            "train" in entry.keyword and getattr(entry, "value", None) in (False, "False")
            for entry in spec.main.arguments
        )
        # Code that cannot be told its mode is out of training when its rate is 0.
        self._by_rate = RATE in spec.called_with - spec.carried and not self._is_told

    def begin(self, case: Case, request: Forward) -> None:
        """Seeds the shared generators, so that the same case gets the same masks."""
        self._training, self._seed = request.training, zlib.crc32(f"{case.seed} {request.draw}".encode()) // 2
        if request.training:
            random.seed(self._seed)
            np.random.seed(self._seed)
            self._backend.generator(self._seed)

    def applied_to(self, scope: Mapping[str, Any]) -> dict[str, Any]:
        """The scope with the variables in it, and with the rates of this mode."""
        values = dict(scope)
        if self._by_rate and not self._training:
            values |= {name: 0.0 for name in (RATE, OUTPUT_RATE) if name in values}
        if values.get(OUTPUT_RATE) is True:
            values[OUTPUT_RATE] = values[RATE]
        for name in self._variables:
            plain = self._training if name == "training" else self._seed
            values[name] = self._backend.generator(self._seed) if name == "rng" else plain
        return values

    def switch(self, module: Any) -> bool:
        """Puts a new module in the mode. False if it has none, and must be built again without dropout."""
        if callable(method := getattr(module, "train" if self._training else "eval", None)):
            method()
        elif not self._spec.binding.train:
            pass
        elif isinstance(getattr(module, "training", None), bool):
            module.training = self._training
        elif callable(train := getattr(module, "train", None)):
            train(False)
        elif not (self._training or self._is_told or self._by_rate) and RATE in self._spec.built_from:
            self._by_rate = True
            return False
        return True
