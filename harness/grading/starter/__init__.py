"""The files that a student starts from. Each family with an assignment has a folder of templates here."""

from pathlib import Path, PurePosixPath

import jinja2

from harness.base.errors import UsageError
from harness.families import load_family
from harness.grading.assignment import Assignment
from harness.impls import STANDIN

TEMPLATES = Path(__file__).parent


def starter_files(assignment: Assignment, flavour: str) -> dict[PurePosixPath, str]:
    family = load_family(assignment.family)
    if not (course := family.course):
        raise UsageError(f"`{family.name}` has no assignment to start. Use `harness fuzz` for it.")
    layout = course.layout
    on_engine = flavour == layout.engine
    root = PurePosixPath("python" if on_engine else ".")
    module = root / (layout.course_folder if on_engine else "") / layout.file_name
    tests = root / "tests" / (layout.tests_folder if on_engine else "") / f"test_{layout.file_name}"
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES / family.name),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    allowed = course.allowed_imports if assignment.allowed_imports is None else assignment.allowed_imports
    facts = {
        "flavour": flavour,
        "module": layout.course_module if on_engine else layout.module,
        "allowed_imports": allowed,
    }
    engine = sorted(STANDIN.rglob("*.py")) if on_engine else []
    return {
        module: templates.get_template("module.py.jinja").render(facts),
        tests: templates.get_template("tests.py.jinja").render(facts),
        PurePosixPath("pytest.ini"): f"[pytest]\npythonpath = {root}\n",
        **{root / file.relative_to(STANDIN).as_posix(): file.read_text(encoding="utf-8") for file in engine},
    }
