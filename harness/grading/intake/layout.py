"""Where an assignment expects a student's work to be."""

from dataclasses import dataclass
from pathlib import PurePosixPath

# Work with this layout is held to a contract and to references, which exist in these frameworks.
WITH_REFERENCES = ("torch", "tinyllm", "numpy")


@dataclass(frozen=True)
class SubmissionLayout:
    """The names of the graded module, and its place in a course's repository."""

    flavour: str  # of code in `package`, of code that shows no other, and of starter files
    module: str
    class_name: str
    package: str  # holds the module in a course repository
    tests_folder: str  # holds this chapter's tests in a course repository
    # The module's other graded names. A notebook is cut down to the class and these, so list them all.
    functions: tuple[str, ...] = ()

    @property
    def engine(self) -> str:
        """The course's top-level package."""
        return self.package.partition(".")[0]

    @property
    def file_name(self) -> str:
        return f"{self.module}.py"

    @property
    def course_folder(self) -> PurePosixPath:
        return PurePosixPath(*self.package.split("."))

    @property
    def course_module(self) -> str:
        return f"{self.package}.{self.module}"

    @property
    def graded_names(self) -> tuple[str, ...]:
        return (self.class_name, *self.functions)

    @property
    def targets(self) -> tuple[str, ...]:
        """The classes and functions by which a file is known to hold work."""
        return (self.class_name,)

    @property
    def modules(self) -> tuple[str, ...]:
        """The names of the files that should hold them, in lower case."""
        return (self.module,)

    @property
    def required_names(self) -> tuple[str, ...]:
        """What a notebook must be able to make."""
        return self.graded_names

    @property
    def wanted_names(self) -> tuple[str, ...]:
        """What is kept of a notebook, as far as it runs."""
        return self.graded_names

    @property
    def project_names(self) -> set[str]:
        """Of files and folders that lie side by side in one student's work."""
        return {self.engine}

    def shown_in(self, text: str) -> set[str]:
        """The targets that it defines at a glance, which serves for a notebook's JSON too."""
        return {self.class_name} if f"class {self.class_name}" in text else set()

    def course_base(self, path: PurePosixPath) -> PurePosixPath | None:
        """The folder that holds the engine, when `path` is a file in the course's package."""
        wanted = self.course_folder.parts
        return path.parents[len(wanted)] if path.parent.parts[-len(wanted) :] == wanted else None
