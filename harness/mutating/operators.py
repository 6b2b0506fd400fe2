"""The only use of mutmut: its operators, applied to a text. What is called here is internal to it."""

import ast
import contextlib
import tempfile
from collections.abc import Container, Iterator
from pathlib import Path
from typing import NamedTuple

import libcst
from mutmut.mutation.file_mutation import create_mutations, deep_replace

from harness.base.syntax import parse_or_raise

_HIDDEN = "#<a decorator>"


class SourceChange(NamedTuple):
    """One of mutmut's mutations."""

    source: str  # the whole text, changed
    function: str
    line: int
    before: str
    after: str


def changes_of(source: str, lines: Container[int] | None = None) -> Iterator[SourceChange]:
    """Each distinct change that mutmut makes inside a function or method, in the order of the text.

    With `lines`, all those in these lines, and so also under a decorator, where mutmut makes none.
    """
    source = source if lines is None else _without_decorators(source)
    # mutmut reads its settings from the working directory, and refuses to start without any.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        Path("pyproject.toml").write_text('[tool.mutmut]\nsource_paths = ["src"]\n', encoding="utf-8")
        module, mutations, _, _ = create_mutations("source.py", source)
    seen = {source}
    for mutation in mutations:
        function, span = mutation.contained_by_top_level_function, mutation.source_span
        if not isinstance(function, libcst.FunctionDef) or span is None:
            continue
        if lines is not None and span.start_line not in lines:
            continue
        tree = deep_replace(module, mutation.original_node, mutation.mutated_node)
        changed = libcst.ensure_type(tree, libcst.Module).code
        if changed not in seen:
            seen.add(changed)
            before, after = map(module.code_for_node, (mutation.original_node, mutation.mutated_node))
            changed = changed.replace(_HIDDEN, "")
            yield SourceChange(changed, function.name.value, span.start_line, before.strip(), after.strip())


def _without_decorators(source: str) -> str:
    """They become comments, so that each line keeps its number."""
    lines = source.split("\n")
    for node in ast.walk(parse_or_raise(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.decorator_list:
            for at in range(node.decorator_list[0].lineno - 1, node.lineno - 1):
                lines[at] = _HIDDEN + lines[at]
    return "\n".join(lines)
