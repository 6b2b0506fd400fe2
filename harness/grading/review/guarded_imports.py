"""Finds the import behind an error that does not name it, because the code caught the ImportError."""

import ast
import re
from collections.abc import Iterator
from importlib.util import find_spec

from harness.calling.backends import BUNDLED
from harness.grading.intake.imports import parse
from harness.grading.intake.submission import Submission


def absent_packages(submission: Submission, failed_line: str) -> Iterator[str]:
    """Those that a `try` imports, where the line uses what it would have bound, or is in its `except`."""
    words = set(re.findall(r"\w+", failed_line))
    files = [path for path in submission.origins if path.suffix == ".py"]
    own = {part for path in files for part in path.relative_to(submission.root).with_suffix("").parts}
    for text in (path.read_text("utf-8", "replace") for path in files):
        module, lines = parse(text) if "try" in text else None, text.split("\n")
        for node in (node for node in ast.walk(module) if isinstance(node, ast.Try)) if module else ():
            handling = (line for each in node.handlers for line in lines[each.lineno - 1 : each.end_lineno])
            gives_up = failed_line in map(str.strip, handling)
            for package, bound in _imports(node.body):
                if (gives_up or bound in words) and package not in {*own, *BUNDLED} and _is_absent(package):
                    yield package


def _imports(body: list[ast.stmt]) -> Iterator[tuple[str, str]]:
    """Each top-level package, with a name that is bound from it."""
    for node in body:
        if isinstance(node, ast.Import):
            tops = ((each.name.partition(".")[0], each.asname) for each in node.names)
            yield from ((top, alias or top) for top, alias in tops)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield from ((node.module.partition(".")[0], each.asname or each.name) for each in node.names)


def _is_absent(package: str) -> bool:
    try:
        return find_spec(package) is None  # which imports nothing, for a name without a dot
    except ValueError:  # it is loaded, and has no spec
        return False
