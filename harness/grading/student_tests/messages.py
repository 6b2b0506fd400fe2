"""What the judge and a suite's worker say to each other. Replies come from untrusted code."""

from typing import Annotated, Literal

import msgspec

MAX_TESTS = 2000
MAX_TEXT = 400
Text = Annotated[str, msgspec.Meta(max_length=MAX_TEXT)]


class SuiteSetup(msgspec.Struct, frozen=True):
    """The same for every version of the module. Paths are relative to `folder`."""

    folder: str
    files: list[str]
    import_roots: list[str]
    start_in: str
    module_names: list[str]  # the first is the contract's own
    surface: dict[str, list[str] | None]  # each public class with its members, and each public function
    engine: str  # the package that the import rule limits
    engine_folder: str  # empty if the module needs none
    allowed_imports: list[str]
    seed: int = 0


class ErrorAt(msgspec.Struct, frozen=True):
    """What went wrong, and the line of the suite that it went wrong on."""

    text: Text = ""
    file: Text = ""
    line: Annotated[int, msgspec.Meta(ge=0, le=10**9)] = 0
    forbidden_import: bool = False


class Collection(msgspec.Struct, frozen=True):
    """What pytest found when it collected a suite."""

    # A key is a test's name with a number in place of its parameters, which may vary from run to run.
    tests: dict[str, Text] = {}
    broken: dict[Text, ErrorAt] = {}
    skipped: dict[Text, ErrorAt] = {}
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
