"""Our references, plain or with mutants in them, as subjects."""

from collections.abc import Sequence
from typing import Self

import msgspec

from harness.families.family import Family
from harness.judging.hosting import Code, Host
from harness.mutants.catalogue import Catalogue
from harness.mutants.mutant import Variant
from harness.properties.theory import Subject
from harness.workers.limits import Limits
from harness.workers.server import Server

# Not the assignment's limits: our own code must never be what runs out of them.
LIMITS = Limits(seconds=10, memory_mb=2000)


class Bench:
    """They run in a worker too, since an instructor's mutant may hang."""

    def __init__(self, family: Family, catalogue: Catalogue, server: Server, limits: Limits = LIMITS) -> None:
        self.family = family
        self.catalogue = catalogue
        self._host = Host(server, limits, budgeted=False)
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
            binding = msgspec.structs.replace(family.binding, framework=flavour)
            code = Code({"source": source}, binding, family.reference_adapter, family.theory.signature)
            self._subjects[source] = family.theory.on_reference(self._host.subject(code))
        return self._subjects[source]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._host.close()
