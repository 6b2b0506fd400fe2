"""What a suite's worker is given of a submission: its files, and how they are imported."""

from pathlib import PurePosixPath

from harness.calling.backends import BUNDLED
from harness.grading.assignment import Assignment
from harness.grading.intake.layout import SubmissionLayout
from harness.grading.intake.submission import Submission
from harness.grading.student_tests.messages import STUB_HELPER, SuiteSetup
from harness.grading.student_tests.versions import surface_of

# It takes the place of a file with graded names, so that loading by path works as importing does.
STUB = f'''"""The source of the module under test is not available to its tests."""
__import__("{STUB_HELPER}").fill(globals(), {{path!a}})
'''


def suite_contents(submission: Submission, layout: SubmissionLayout) -> dict[PurePosixPath, bytes]:
    suite = submission.suite
    stubs = [_entry(submission, layout), *suite.own_modules]
    copied = (*suite.tests, *suite.support, *suite.other_code)
    return {
        **{path: STUB.format(path=str(path)).encode() for path in stubs},
        **{path: (submission.root / path).read_bytes() for path in copied},
    }


def own_sources(submission: Submission) -> dict[PurePosixPath, bytes]:
    suite = submission.suite
    paths = [*(module.source for module in suite.own_modules.values()), *suite.engine_packages.values()]
    return {path: (submission.root / path).read_bytes() for path in paths}


def suite_setup(submission: Submission, assignment: Assignment, reference: str) -> SuiteSetup:
    suite, layout = submission.suite, assignment.folder.parts[0].layout
    on_engine = submission.flavour == layout.engine
    names = [*([layout.course_module] if on_engine else []), layout.module, submission.module_name]
    allowed = dict.fromkeys([layout.course_module, *assignment.importable])
    return SuiteSetup(
        folder="",
        files=list(map(str, suite.tests)),
        import_roots=list(map(str, suite.import_roots)),
        start_in=str(suite.start_in),
        entry=str(_entry(submission, layout)),
        own_modules={str(path): (str(each.source), each.names) for path, each in suite.own_modules.items()},
        engine_packages={name: str(path) for name, path in suite.engine_packages.items() if on_engine},
        lost_packages={name: str(folder) for name, folder in suite.lost_packages.items()},
        lost_names=list(suite.lost_names),
        own_name=submission.module_name,
        module_names=list(dict.fromkeys(names)),
        surface=surface_of(reference),
        engine=layout.engine,
        engine_folder=str(BUNDLED.get(submission.flavour, "")),
        allowed_imports=list(allowed) if on_engine else [],
    )


def _entry(submission: Submission, layout: SubmissionLayout) -> PurePosixPath:
    if submission.entry is None:
        return submission.suite.start_in / layout.file_name
    return PurePosixPath(submission.entry.relative_to(submission.root).as_posix())
