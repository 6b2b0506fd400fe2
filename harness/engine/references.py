"""Our references, plain or with mutants in them, as subjects."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from harness.calling.loading import CodeLocation
from harness.calling.messages import Load
from harness.calling.subject import ONE_CALL, Observation, Request, Subject
from harness.engine.remote_subject import SubjectWorker
from harness.mutants.catalogue import Catalogue
from harness.properties.reference import Reference
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.spec import HALF_DTYPES, Case

# Not the assignment's limits: our own code must never be what runs out of them.
LIMITS = Limits(seconds=10, memory_mb=2000)


@dataclass(frozen=True)
class _InSinglePrecision:
    """Runs a half-precision case in float32, since a mutant is compared by what it computes.

    A reference that must round something itself is told the case's own dtype, as an option.
    """

    subject: Subject

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        if case.dtype in HALF_DTYPES:
            case = replace(case.with_options(dtype=case.dtype), dtype="float32")
        return self.subject.run(case, request)


class ReferencePool(SubjectWorker):
    """A worker for a family's references. They need one, since an instructor's mutant may hang.

    `absent` names the biases that the subject lacks, which are then 0 in the references too.
    """

    def __init__(self, catalogue: Catalogue, server: Server, absent: Collection[str] = ()) -> None:
        super().__init__(server, LIMITS, budgeted=False)
        self.family, self.catalogue = catalogue.family, catalogue
        self._subjects: dict[Reference, Subject] = {}
        self._absent = absent

    def __getitem__(self, reference: Reference) -> Subject:
        if reference not in self._subjects:
            spec, widen = reference.spec, self.family.for_any_case
            if self._absent:
                kept = {name: path for name, path in spec.parameters.items() if name not in self._absent}
                spec = spec.with_parameters(kept)
            code, subject_class = CodeLocation(source=reference.source), self.family.subject_class_for(spec)
            load = Load(code, reference.framework.name, spec, subject_class)
            subject: Subject = _InSinglePrecision(self.subject(load))
            self._subjects[reference] = widen(subject) if widen else subject
        return self._subjects[reference]
