"""What the judge and a suite's worker say to each other. Replies come from untrusted code."""

from typing import Annotated, Literal

import msgspec

MAX_TESTS = 2000
MAX_TEXT = 400
MAX_FAILED_LINES = 50
HIDDEN_FILE = "<module under test>"  # the file name in its bytecode
DISGUISE = "_disguised"  # what its public methods pass their results through
STUB_HELPER = "_module_under_test"  # what the file in its place imports
Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


class SuiteSetup(msgspec.Struct, frozen=True):
    """The same for every version of the module. Paths are relative to `folder`."""

    folder: str
    files: list[str]
    import_roots: list[str]
    start_in: str
    entry: str  # the module's file
    # For each file that holds graded names: where its own source is, and what those names are called in it.
    own_modules: dict[str, tuple[str, dict[str, str]]]
    engine_packages: dict[str, str]  # where the student's own __init__.py of each is
    lost_packages: dict[str, str]  # the folder to find the modules of each in
    lost_names: list[str]
    own_name: str  # of the student's module
    module_names: list[str]  # the first is the contract's own
    surface: dict[str, list[str] | None]  # each public class with its members, and each public function
    engine: str  # the package that the import rule limits
    engine_folder: str  # empty if the module needs none
    allowed_imports: list[str]
    environment: dict[str, str] = {}
    given: str = ""  # the folder of the files that the assignment gives to tests
    seed: int = 0

    @property
    def own_folder(self) -> str:
        """Holds the sources that `own_modules` and `engine_packages` name."""
        return f"{self.folder}-own"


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
