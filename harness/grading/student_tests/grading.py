"""Grades the tests of one submission."""

import re
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from harness.base.errors import HarnessError, UsageError
from harness.calling.backends import BUNDLED, FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission
from harness.grading.student_tests import WORKER_MODULE
from harness.grading.student_tests.feedback import MutantSources, explain, result_of, summarise
from harness.grading.student_tests.messages import SuiteSetup
from harness.grading.student_tests.run_mutants import MutantVerdict, run_mutants
from harness.grading.student_tests.staging import Staging, home_folder
from harness.grading.student_tests.validation import ValidatedSuite
from harness.grading.student_tests.versions import compiled, surface_of
from harness.mutants.catalogue import Catalogue
from harness.reports.model import MutationResult
from harness.sandbox.server import Server

# Imported once in the server if the suite uses them, and not again by each worker.
LIBRARIES = {name: each.backend for name, each in FRAMEWORKS.items() if each.optional}
LIBRARIES["hypothesis"] = "hypothesis.extra.numpy"


def grade_suite(
    submission: Submission, assignment: Assignment, catalogue: Catalogue, server: Server
) -> MutationResult:
    """`catalogue` has its files' own tiers: the assignment's are applied here."""
    with suppress(HarnessError):  # a fault of ours gets a second try
        return _grade(submission, assignment, catalogue, server)
    return _grade(submission, assignment, catalogue, server)


def _grade(
    submission: Submission, assignment: Assignment, catalogue: Catalogue, server: Server
) -> MutationResult:
    reference = catalogue.references[submission.flavour].source
    targets = _targets(catalogue, assignment, submission.flavour)
    files = sorted(assignment.folder.rewrites.glob(f"{submission.flavour}_*.py"))
    rewrites = [file.read_text("utf-8") for file in files]
    verdicts: dict[str, MutantVerdict] = {}
    suite = None
    if submission.tests:
        server.preload([WORKER_MODULE, *_libraries(submission)])
        setup = _setup(submission, assignment, reference)
        suite = ValidatedSuite(Staging(submission, setup, assignment, server), reference, rewrites)
        rounds = [
            [source for target in targets for source in target.sources if (target.tier == "stretch") == later]
            for later in (False, True)
        ]
        verdicts = run_mutants(suite, suite.validate(), rounds)
    diff_from = reference if assignment.feedback == "diff" else None
    names, results = suite.names if suite else {}, []
    for target in targets:
        found = [verdicts.get(source, MutantVerdict("survived")) for source in target.sources]
        results.append(result_of(target, found, names, diff_from))
    mutation = summarise(results, len(suite.valid) if suite else 0, assignment, _remark(suite))
    mutation.dropped = explain(suite.dropped, submission) if suite else []
    return mutation


def _targets(catalogue: Catalogue, assignment: Assignment, flavour: str) -> list[MutantSources]:
    catalogue.require_applicable()
    targets = []
    for mutant in catalogue.mutants:
        tier = assignment.tiers.of(mutant.id, mutant.tier)
        sources = tuple(each.source for v in mutant.variants if (each := catalogue.mutated([v], flavour)))
        if tier == "off" or not sources:
            continue
        try:
            for source in sources:
                compiled(source)
        except SyntaxError as error:
            raise UsageError(
                f"{catalogue.files[mutant.id]}: its edits leave a syntax error ({error.msg}). "
                "Run `harness mutants check`."
            ) from None
        targets.append(MutantSources(mutant, tier, sources))
    return targets


def _setup(submission: Submission, assignment: Assignment, reference: str) -> SuiteSetup:
    def relative(path: Path) -> str:
        return str(path.relative_to(submission.root))

    layout = assignment.folder.layout
    on_engine = submission.flavour == layout.engine
    names = [*([layout.course_module] if on_engine else []), layout.module, submission.module_name]
    home, allowed = home_folder(submission), dict.fromkeys([layout.course_module, *assignment.importable])
    return SuiteSetup(
        folder="",
        files=[relative(test) for test in submission.tests],
        import_roots=[relative(root) for root in (*submission.test_import_roots, home)],
        start_in=relative(home),
        module_names=list(dict.fromkeys(names)),
        surface=surface_of(reference),
        engine=layout.engine,
        engine_folder=str(BUNDLED.get(submission.flavour, "")),
        allowed_imports=list(allowed) if on_engine else [],
    )


def _libraries(submission: Submission) -> list[str]:
    files = [path for path in (*submission.tests, *submission.test_support) if path.suffix == ".py"]
    text = "\n".join(path.read_text("utf-8", "replace") for path in files)

    def is_used(name: str) -> bool:
        return bool(re.search(rf"^\s*(from|import)\s.*\b{name}\b", text, re.MULTILINE) and find_spec(name))

    return [warm for name, warm in LIBRARIES.items() if name == submission.flavour or is_used(name)]


def _remark(suite: ValidatedSuite | None) -> str:
    if suite is None:
        return "No tests were found, so this part scores 0. Put them in files named test_*.py."
    if not suite.valid and not suite.dropped:
        return "The test files hold no tests, so this part scores 0. A test is a function named test_*."
    if not suite.valid:
        return "None of your tests counts, so this part scores 0."
    if suite.staging.budget.left <= 0:
        return f"Grading your tests took more than {suite.staging.budget.total:g} s and was cut short."
    if not suite.uses_module:
        return "The tests that count never call the module."
    return ""
