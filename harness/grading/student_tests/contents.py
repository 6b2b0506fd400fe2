"""What a suite's worker is given of a submission: its files, and how they are imported."""

import sys
from pathlib import PurePosixPath

from harness.calling.backends import BUNDLED
from harness.grading.assignment import Assignment
from harness.grading.intake.part_layout import import_path
from harness.grading.intake.submission import Submission
from harness.grading.student_tests.graded_code import GradedCode
from harness.grading.student_tests.messages import STUB_HELPER, ShownModule, SuiteSetup
from harness.grading.student_tests.stubs import Stubs

# It takes the place of a file with graded names, so that loading by path works as importing does.
STUB = f'''"""The source of the module under test is not available to its tests."""
__import__("{STUB_HELPER}").fill(globals(), {{path!a}})
'''


def suite_contents(submission: Submission, setup: SuiteSetup) -> dict[PurePosixPath, bytes]:
    suite = submission.suite
    # These would only hide a library of the same name.
    unwritten = {
        each.entry for each in setup.modules if not (each.has_part or setup.stubs[each.entry].source)
    }
    unwritten = {entry for entry in unwritten if not entry.endswith("__init__.py")}
    stubs = {PurePosixPath(at): STUB.format(path=at).encode() for at in setup.stubs if at not in unwritten}
    supplied = [PurePosixPath(path.relative_to(submission.root).as_posix()) for path in submission.supplied]
    others = [path for path in (*suite.support, *suite.other_code, *supplied) if path not in stubs]
    return stubs | {path: (submission.root / path).read_bytes() for path in (*suite.tests, *others)}


def own_sources(submission: Submission, setup: SuiteSetup) -> dict[PurePosixPath, bytes]:
    paths = [*(stub.source for stub in setup.stubs.values()), *setup.engine_packages.values()]
    return {PurePosixPath(path): (submission.root / path).read_bytes() for path in paths if path}


def suite_setup(submission: Submission, assignment: Assignment, code: GradedCode) -> SuiteSetup:
    suite, folder = submission.suite, assignment.folder
    engine = next((name for name in (*code.flavours, folder.parts[0].layout.engine) if name in BUNDLED), "")
    on_engine = engine in code.flavours
    stubs = Stubs(submission, folder, code)
    modules = []
    for file, surface in code.surfaces.items():
        entry, has_part = stubs.entries[file], any(part.file == file for part in folder.parts)
        whole = str(import_path(file).with_suffix("")).replace("/", ".").removesuffix(".__init__")
        names = [whole] * (on_engine or not folder.uses_references) + [whole.rpartition(".")[2]]
        is_graded = entry == stubs.graded and has_part
        names += [submission.module_name] * is_graded
        names = [name for name in dict.fromkeys(names) if name not in sys.stdlib_module_names] or [whole]
        own_name = submission.module_name if is_graded else names[0]
        modules.append(ShownModule(str(file), surface, names, has_part, str(entry), own_name))
    unlimited = folder.solution and assignment.allowed_imports is None
    allowed = dict.fromkeys([modules[0].names[0], *([engine] if unlimited else assignment.importable)])
    roots = [*suite.import_roots, *(PurePosixPath(),) * bool(submission.supplied)]
    return SuiteSetup(
        folder="",
        files=list(map(str, suite.tests)),
        import_roots=list(map(str, dict.fromkeys(roots))),
        start_in=str(suite.start_in),
        modules=modules,
        supplied=list(map(str, code.supplied)),
        stubs={str(path): stub for path, stub in stubs.by_path.items()},
        engine_packages={name: str(path) for name, path in suite.engine_packages.items() if on_engine},
        lost_packages={name: str(folder) for name, folder in suite.lost_packages.items()},
        lost_names={name: str(stubs.file_of(target)) for name, target in suite.lost_names.items()},
        engine=engine,
        engine_folder=str(BUNDLED[engine]) if on_engine else "",
        allowed_imports=list(allowed) if on_engine else [],
        hides_graphs=not folder.uses_references,
    )
