"""The files that a student starts from, made from the templates in an assignment's folder."""

from pathlib import PurePosixPath

import jinja2

from harness.calling.backends import BUNDLED
from harness.grading.assignment import Assignment


def starter_files(assignment: Assignment, flavour: str) -> dict[PurePosixPath, str]:
    layout, bundled = assignment.folder.parts[0].layout, BUNDLED.get(flavour)
    on_engine = flavour == layout.engine
    root = PurePosixPath("python" if on_engine else ".")
    module = root / (layout.course_folder if on_engine else "") / layout.file_name
    tests = root / "tests" / (layout.tests_folder if on_engine else "") / f"test_{layout.file_name}"
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(assignment.folder.starter or ""),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    name = layout.course_module if on_engine else layout.module
    facts = {"flavour": flavour, "module": name, "allowed_imports": assignment.importable}
    library = {p.relative_to(bundled).as_posix(): p for p in sorted(bundled.rglob("*.py"))} if bundled else {}
    return {
        module: templates.get_template("module.py.jinja").render(facts),
        tests: templates.get_template("tests.py.jinja").render(facts),
        PurePosixPath("pytest.ini"): f"[pytest]\npythonpath = {root}\n",
        **{root / name: file.read_text(encoding="utf-8") for name, file in library.items()},
    }
