"""Everything about one kind of attention, gathered for the judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path

from harness.calling.binding import Binding
from harness.calling.call_spec import CallSpec
from harness.grading.intake.layout import SubmissionLayout
from harness.mutants.catalogue import Catalogue, load_catalogue
from harness.properties.capabilities import Capabilities, capabilities_of
from harness.properties.check import Check
from harness.properties.stage import Stage
from harness.properties.theory import Theory

BOUND_ADAPTER = "harness.calling.local_subject:LocalSubject"


def folder_of(subpackage: str) -> Path:
    """Where `harness.<subpackage>` really is. In a checkout without symlinks it is not under harness/."""
    return Path(import_module(f"harness.{subpackage}").__path__[0]).resolve()


@dataclass(frozen=True)
class Course:
    """What a family that is set as an assignment has besides. Its references follow this contract."""

    layout: SubmissionLayout
    adapter: str
    corpus: Path
    allowed_imports: tuple[str, ...]  # of the engine, in students' tests
    rewrites: Path  # a folder of right rewrites of the references, on which students' tests must pass
    methods: tuple[str, ...]  # a class that has these is taken to follow the contract
    on_request: tuple[str, ...] = ()  # inputs of the binding that only the laws about them pass


@dataclass(frozen=True)
class Family:
    name: str
    summary: str
    theory: Theory
    checks: tuple[Check, ...]  # in the order in which they are checked
    references: Mapping[str, Path]  # by flavour
    mutated: tuple[str, ...]  # the flavours that mutants edit
    binding: Binding  # how the references are called
    mutants: Path
    stages: tuple[Stage, ...] = ()
    course: Course | None = None
    adapter: str = BOUND_ADAPTER
    variables: tuple[str, ...] = ()  # names that the adapter offers to a binding's `call`
    # Binds a function with well-known argument names. It gets the name, and which arguments are required.
    convention: Callable[[str, Mapping[str, bool]], Binding | None] | None = None

    def catalogue(self, folders: Sequence[Path | str] = ()) -> Catalogue:
        references = {flavour: self.references[flavour] for flavour in self.mutated}
        return load_catalogue(self.name, self.mutants, references, [Path(folder) for folder in folders])

    def plan(self, binding: Binding) -> CallSpec:
        return CallSpec(binding, self.theory.signature, self.variables)

    @property
    def reference_adapter(self) -> str:
        return self.course.adapter if self.course else self.adapter

    def reference_capabilities(self, flavour: str) -> Capabilities:
        """Of a reference, and so of anything that follows the course's contract."""
        capabilities = capabilities_of(self.plan(self.binding), flavour)
        if not self.course:
            return capabilities
        dropped = {*self.course.on_request, *(["float64"] if flavour == "numpy" else [])}
        return replace(
            capabilities,
            features=capabilities.features - dropped | {"course"},
            differentiable=tuple(name for name in capabilities.differentiable if name not in dropped),
            dtypes=tuple(dtype for dtype in capabilities.dtypes if dtype not in dropped),
        )

    @property
    def graded(self) -> tuple[Check, ...]:
        return tuple(law for law in self.checks if law.grading != "off")
