"""Our references, plain or with mutants in them, as subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import msgspec

from harness.calling.binding import Framework
from harness.engine.remote_subject import LoadRequest, SubjectWorker
from harness.families.family import Family
from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import Variant
from harness.properties.theory import Subject
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.spec.case import CallStyle, Case, Observation
from harness.spec.precision import HALF_DTYPES

# Not the assignment's limits: our own code must never be what runs out of them.
LIMITS = Limits(seconds=10, memory_mb=2000)


def framework_of(flavour: str) -> Framework:
    """A family may have several numpy references, under names of its own."""
    return "torch" if flavour == "torch" else "tinyllm" if flavour == "tinyllm" else "numpy"


@dataclass(frozen=True)
class _AtLeastSingle:
    """numpy has no bfloat16, and a mutant is compared by what it computes, not by how it rounds."""

    subject: Subject

    def run(self, case: Case, mode: CallStyle) -> Observation:
        return self.subject.run(replace(case, dtype="float32") if case.dtype in HALF_DTYPES else case, mode)


class ReferencePool:
    """They run in a worker too, since an instructor's mutant may hang."""

    def __init__(self, family: Family, catalogue: Catalogue, server: Server, limits: Limits = LIMITS) -> None:
        self.family = family
        self.catalogue = catalogue
        self._host = SubjectWorker(server, limits, budgeted=False)
        self._subjects: dict[str, Subject] = {}

    def reference(self, flavour: str) -> Subject:
        return self.of_source(self.family.references[flavour].read_text(encoding="utf-8"), flavour)

    def mutated(self, variants: Sequence[Variant], flavours: Sequence[str]) -> Subject | None:
        """On the first of `flavours` that takes all `variants` together."""
        for flavour in flavours:
            if (source := self.catalogue.source(variants, flavour)) is not None:
                return self.of_source(source, flavour)
        return None

    def of_source(self, source: str, flavour: str) -> Subject:
        if source not in self._subjects:
            family = self.family
            binding = msgspec.structs.replace(family.binding, framework=framework_of(flavour))
            code = LoadRequest({"source": source}, binding, family.reference_adapter, family.theory.signature)
            self._subjects[source] = family.theory.on_reference(_AtLeastSingle(self._host.subject(code)))
        return self._subjects[source]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._host.close()
