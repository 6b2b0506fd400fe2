"""Grades the tests of one submission."""

import re
from importlib.util import find_spec

from harness.base.errors import UsageError
from harness.calling.backends import FRAMEWORKS
from harness.grading.assignment import Assignment
from harness.grading.intake.submission import Submission
from harness.grading.student_tests import WORKER_MODULE
from harness.grading.student_tests.feedback import MutantSources, cause_of_loss, explain, result_of, summarise
from harness.grading.student_tests.run_mutants import MutantVerdict, run_mutants
from harness.grading.student_tests.staging import Staging
from harness.grading.student_tests.validation import ValidatedSuite
from harness.grading.student_tests.versions import syntax_error_in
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
    reference = catalogue.references[submission.flavour].source
    targets = _targets(catalogue, assignment, submission.flavour)
    files = [
        file for top in assignment.folder.rewrites for file in sorted(top.glob(f"{submission.flavour}_*.py"))
    ]
    rewrites = [file.read_text("utf-8") for file in files]
    verdicts: dict[str, MutantVerdict] = {}
    suite = None
    if submission.tests:
        server.preload([WORKER_MODULE, *_libraries(submission)])
        rounds = [
            [source for target in targets for source in target.sources if (target.tier == "stretch") == later]
            for later in (False, True)
        ]
        with Staging(submission, assignment, server, reference, [*rounds[0], *rounds[1]]) as staging:
            suite = ValidatedSuite(staging, reference, rewrites)
            verdicts = run_mutants(suite, suite.validate(), rounds)
    diff_from = reference if assignment.feedback == "diff" else None
    names, results = suite.names if suite else {}, []
    for target in targets:
        found = [verdicts.get(source, MutantVerdict("survived")) for source in target.sources]
        results.append(result_of(target, found, names, diff_from))
    cause = cause_of_loss(suite, submission)
    mutation = summarise(results, len(suite.valid) if suite else 0, assignment, cause)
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
        if error := next(filter(None, map(syntax_error_in, sources)), ""):
            raise UsageError(
                f"{catalogue.files[mutant.id]}: its edits leave a syntax error ({error}). "
                "Run `harness mutants check`."
            )
        targets.append(MutantSources(mutant, tier, sources))
    return targets


def _libraries(submission: Submission) -> list[str]:
    used = (*submission.suite.tests, *submission.suite.support)
    files = [submission.root / path for path in used if path.suffix == ".py"]
    text = "\n".join(path.read_text("utf-8", "replace") for path in files)

    def is_used(name: str) -> bool:
        return bool(re.search(rf"^\s*(from|import)\s.*\b{name}\b", text, re.MULTILINE) and find_spec(name))

    return [warm for name, warm in LIBRARIES.items() if name == submission.flavour or is_used(name)]
