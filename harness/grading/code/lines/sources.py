"""The student's files, as far as their module's imports lead to them."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.calling.backends import BUNDLED
from harness.grading.intake.imports import parse

MAX_BYTES = 200_000  # of all the files that are parsed for one cause


class Unreadable(Exception):
    """The code is too long to follow, or does not parse."""


@dataclass
class Sources:
    """Parses each file once. A module that we bundle is a library, even where the student has their own."""

    files: dict[Path, bytes | None]  # None until it is read
    roots: Sequence[Path]
    _trees: dict[Path, ast.Module] = field(default_factory=dict)

    def text(self, file: Path) -> str:
        data = self.files[file] = self.files[file] or file.read_bytes()
        return data.decode("utf-8-sig", "replace")

    def tree(self, file: Path) -> ast.Module:
        if file not in self._trees:
            text = self.text(file)
            too_long = sum(len(data or "") for data in self.files.values()) > MAX_BYTES
            if too_long or not (tree := parse(text)):
                raise Unreadable
            self._trees[file] = tree
        return self._trees[file]

    def find(self, dotted: str, level: int, importer: Path) -> Path | None:
        """The file of a module, or the `__init__.py` that a package has or could have."""
        bases = importer.parents[level - 1 : level] if level else (*self.roots, importer.parent)
        parts = dotted.split(".") if dotted else []
        if not level and any(top.joinpath(*parts).with_suffix(".py").is_file() for top in BUNDLED.values()):
            return None
        for place in (base.joinpath(*parts) for base in bases):
            if (file := Path(f"{place}.py")) in self.files:
                return file
            if any(file.suffix == ".py" and place in file.parents for file in self.files):
                return place / "__init__.py"
        return None

    def definitions(self, file: Path) -> dict[str, list[ast.stmt]]:
        """The top-level statements that bind or change each name. Star imports are under `*`."""
        found: dict[str, list[ast.stmt]] = {}
        for statement in _on_import(self.tree(file).body) if file in self.files else ():
            for name in _bound_by(statement):
                found.setdefault(name, []).append(statement)
        return found


def _on_import(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for statement in body:
        if isinstance(statement, ast.Try):
            fallbacks = [each for handler in statement.handlers for each in handler.body]
            yield from _on_import([*fallbacks, *statement.body, *statement.orelse])
        elif isinstance(statement, ast.If):
            is_main = any(getattr(node, "value", None) == "__main__" for node in ast.walk(statement.test))
            yield from _on_import(statement.orelse + ([] if is_main else statement.body))
        else:
            yield statement


def _bound_by(statement: ast.stmt) -> set[str]:
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return {name}
        case ast.Import(names=names) | ast.ImportFrom(names=names):
            return {alias.asname or alias.name.partition(".")[0] for alias in names}
        case ast.Assign(targets=targets):
            return {node.id for each in targets for node in ast.walk(each) if isinstance(node, ast.Name)}
        case ast.AnnAssign(target=ast.Name(id=name)):
            return {name}
    return set()
