"""Copies pieces of a file as their author laid them out, without comments."""

import ast
import io
import re
import tokenize

from harness.grading.intake.imports import STRINGS_AND_COMMENTS

INDENT = "    "
Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


class SourceText:
    """Each piece starts at column 0."""

    def __init__(self, text: str) -> None:
        self._text, self._lines = text, text.split("\n")

    def statement(self, node: ast.stmt) -> str:
        """A block, or a statement that was put together, is written anew from its tree."""
        copied = None if hasattr(node, "body") else ast.get_source_segment(self._text, node)
        return _without_comments(self._dedented(copied, node)) if copied else ast.unparse(node)

    def docstring(self, node: Definition | ast.Module) -> list[str]:
        return [self.statement(node.body[0])] if ast.get_docstring(node) is not None else []

    def blank_line_before(self, node: ast.stmt) -> int:
        return max(
            (at for at, line in enumerate(self._lines[: node.lineno], 1) if not line.strip()), default=0
        )

    def heading(self, node: Definition) -> str:
        """From `def` or `class` to the colon."""
        lines = self._lines[node.lineno - 1 : node.end_lineno]
        lines[0] = lines[0].lstrip()
        depth = 0
        for token in tokenize.generate_tokens(io.StringIO("\n".join(lines)).readline):
            if token.type == tokenize.OP:
                depth += (token.string in "([{") - (token.string in ")]}")
                if token.string == ":" and not depth:
                    break
        row, column = token.end
        return _without_comments(
            self._dedented("\n".join([*lines[: row - 1], lines[row - 1][:column]]), node)
        )

    def _dedented(self, piece: str, node: ast.stmt) -> str:
        line = self._lines[node.lineno - 1]
        return piece.replace("\n" + line.removesuffix(line.lstrip()), "\n")


def _without_comments(code: str) -> str:
    marked = STRINGS_AND_COMMENTS.sub(lambda found: "\0" if found[0][0] == "#" else found[0], code)
    return re.sub(r"\s*\0", "", marked)
