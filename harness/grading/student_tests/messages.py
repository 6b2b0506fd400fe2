"""What the judge and a suite's worker say to each other. Replies come from untrusted code."""

from typing import Annotated, Literal

import msgspec

MAX_TESTS = 2000
MAX_TEXT = 400
MAX_FAILED_LINES = 50
HIDDEN_FILE = "<module under test>"  # the file name in its bytecode
DISGUISE = "_disguised"  # what its public functions and methods pass their results through
STUB_HELPER = "_module_under_test"  # what the file in its place imports
Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]
Surface = dict[str, list[str] | None]  # each public class with its members, and each public function


class ShownModule(msgspec.Struct, frozen=True):
    """One file of the code under test, as tests import it."""

    file: str  # its path in a version
    surface: Surface
    names: list[str]  # the first is the solution's own
    has_part: bool  # otherwise it takes its names only where the student has nothing under them
    entry: str  # its path in the suite
    own_name: str  # of the student's module there


class Stub(msgspec.Struct, frozen=True):
    """A file of the suite that leads to the code under test."""

    names: dict[str, tuple[str, str]]  # the file and the name, in a version, that each of these stands for
    source: str = ""  # the student's own text, which has its other names
    home: str = ""  # the file of a version that has any that are still lacking


class SuiteSetup(msgspec.Struct, frozen=True):
    """The same for every version of the code. Paths are relative to `folder`."""

    folder: str
    files: list[str]
    import_roots: list[str]
    start_in: str
    modules: list[ShownModule]
    supplied: list[str]  # the files that are the same in every version, and no secret
    stubs: dict[str, Stub]
    engine_packages: dict[str, str]  # where the student's own __init__.py of each is
    lost_packages: dict[str, str]  # the folder to find the modules of each in
    lost_names: dict[str, str]  # the file of a version that each means
    engine: str  # the package that the import rule limits, if any
    engine_folder: str  # empty if the module needs none
    allowed_imports: list[str]
    hides_graphs: bool  # where no rewrite is sure to have another
    environment: dict[str, str] = {}
    given: str = ""  # the folder of the files that the assignment gives to tests
    seed: int = 0

    @property
    def own_folder(self) -> str:
        """Holds the sources that `stubs` and `engine_packages` name."""
        return f"{self.folder}-own"

    @property
    def module_names(self) -> list[str]:
        return [name for module in self.modules for name in module.names]


class ErrorAt(msgspec.Struct, frozen=True):
    """What went wrong, and the line of the suite that it went wrong on."""

    text: Text = ""
    file: Text = ""
    line: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    reason: Literal["", "import", "import failed", "not collected", "reads the code"] = ""  # if it is plain


class Collection(msgspec.Struct, frozen=True):
    """What pytest found when it collected a suite."""

    # A key is a test's name with a number in place of its parameters, which may vary from run to run.
    tests: dict[str, Text] = {}
    broken: dict[Text, ErrorAt] = {}
    skipped: dict[Text, ErrorAt] = {}
    failed_lines: Annotated[list[ErrorAt], msgspec.Meta(max_length=MAX_FAILED_LINES)] = []  # outside tests
    left_out: int = 0  # past MAX_TESTS
    calls: int = 0  # of the module, while the tests were imported
    failure: ErrorAt | None = None  # pytest itself did not get as far as running tests


class PytestOutcome(msgspec.Struct, frozen=True):
    """Of one test. It is `missing` if it was not collected."""

    status: Literal["passed", "failed", "skipped", "timeout", "crashed", "missing"]
    error_at: ErrorAt = ErrorAt()
    calls: int = 0
    seconds: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    edited: bool = False  # the module wrote into an argument that outlives the test
    failed_lines: int = 0  # while its process imported the tests
