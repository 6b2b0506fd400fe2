"""Rules for the source that import-linter cannot state."""

import ast
import re
import sys
from collections import Counter
from importlib.metadata import packages_distributions, requires

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support import ROOT

from harness.base.installation import DISTRIBUTION
from harness.calling.backends import BUNDLED, FRAMEWORKS, PLAIN
from harness.grading.dependencies import package_files
from harness.properties.families import family_names

TREES = {name: ast.parse(path.read_text()) for name, path in package_files() if name.suffix == ".py"}
# References and rewrites are written as a student's or an engineer's code is.
CLASSES = [
    node
    for name, tree in TREES.items()
    if name.parts[1] not in ("impls", "assignments")
    for node in tree.body
    if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
]


@pytest.mark.parametrize("layer", ["engine", "sandbox", "reports"])
def test_no_family_course_or_framework_is_known_by_name(layer):
    everyday = {"cache", "linear", "mask", "softmax"}  # as a family's name, these would stand in quotes
    families = [f'"{name}(?=")' if name in everyday else name for name in family_names()]
    words = [*families, *FRAMEWORKS.keys() - {PLAIN.name}, "course", "chapter"]
    named = re.compile(rf"(?<![.\w])({'|'.join(words)})\b(?!\()", re.IGNORECASE)
    files = [path for path in (ROOT / "harness" / layer).rglob("*") if path.suffix in (".py", ".jinja")]
    assert len(files) > 10
    assert [(path.name, found) for path in files for found in named.findall(path.read_text())] == []


def test_each_class_has_a_docstring_and_a_name_of_its_own():
    assert [node.name for node in CLASSES if not ast.get_docstring(node)] == []
    assert [name for name, count in Counter(node.name for node in CLASSES).items() if count > 1] == []


def test_each_package_that_is_imported_is_declared():
    imported = set()
    for node in (node for tree in TREES.values() for node in ast.walk(tree)):
        if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
            names = (
                [node.module] if isinstance(node, ast.ImportFrom) else [alias.name for alias in node.names]
            )
            imported |= {name.partition(".")[0] for name in names}
    wanted = [each for each in map(Requirement, requires(DISTRIBUTION)) if "dev" not in str(each.marker)]
    declared, homes = {canonicalize_name(each.name) for each in wanted}, packages_distributions()
    outside = imported - {*sys.stdlib_module_names, *BUNDLED, "harness"}
    assert len(outside) > 15
    assert [name for name in outside if declared.isdisjoint(map(canonicalize_name, homes[name]))] == []
