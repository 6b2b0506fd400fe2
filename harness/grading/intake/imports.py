"""What a source file imports, and which of the student's files that leads to."""

import ast
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePosixPath

from harness.base.syntax import parse_or_raise

ATTEMPT = "_Attempt"  # the context manager that we put around some statements of a notebook
STRINGS_AND_COMMENTS = re.compile(
    r"""\#[^\n]*|\"\"\".*?\"\"\"|'''.*?'''|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'""", re.DOTALL
)
_IMPORT_LINE = re.compile(r"^([ \t]*)(from[ \t]+[\w.]+[ \t]+import\b|import[ \t]+\w)([^\n]*)", re.MULTILINE)


@dataclass(frozen=True)
class Import:
    """One name that an import statement binds."""

    module: str
    level: int  # the number of leading dots
    name: str  # of `from module import name`, or empty
    bound: str
    required: bool  # runs whenever the file is imported, and may not fail

    @property
    def top(self) -> str:
        return "" if self.level else self.module.partition(".")[0]

    @property
    def parts(self) -> list[str]:
        return [part for part in (*self.module.split("."), self.name) if part and part != "*"]


def parse(text: str) -> ast.Module | None:
    try:
        return parse_or_raise(text)
    except SyntaxError:
        return None


def bare_code(text: str) -> str:
    """The text without strings and comments, for source that may not parse."""
    return STRINGS_AND_COMMENTS.sub("", text)


def defines(text: str, name: str) -> bool:
    pattern = re.compile(rf"^[ \t]*(?:class|def)[ \t]+{re.escape(name)}\b", re.MULTILINE)
    return bool(pattern.search(text) and pattern.search(bare_code(text)))


@lru_cache(maxsize=16)
def imports_of(text: str) -> tuple[Import, ...]:
    if module := parse(text):
        return tuple(imports_in(module))
    found: list[Import] = []
    for indent, start, rest in _IMPORT_LINE.findall(bare_code(text)):
        if line := parse(start + rest) or parse(f"{start} *" if start.startswith("from") else ""):
            found.extend(imports_in(line, required=not indent))
    return tuple(found)


def names_taken(text: str, imported: Import) -> set[str]:
    """The attributes that `text` reads of what an import binds: `tanh` in `F.tanh`."""
    owner = imported.bound if imported.name or imported.bound != imported.top else imported.module
    return set(re.findall(rf"(?<![\w.]){re.escape(owner)}\.(\w+)", text))


def imports_in(top: ast.AST, required: bool = True) -> Iterator[Import]:
    pending = [(top, required)]
    while pending:
        node, required = pending.pop()
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield Import(alias.name, 0, "", alias.asname or alias.name.partition(".")[0], required)
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                yield Import(node.module or "", node.level, alias.name, alias.asname or alias.name, required)
        elif not isinstance(node, ast.expr):
            is_ours = isinstance(node, ast.With) and ast.unparse(node.items[0]).startswith(ATTEMPT)
            required = required and (is_ours or isinstance(node, ast.Module | ast.ClassDef))
            pending.extend((child, required) for child in ast.iter_child_nodes(node))


@dataclass
class ImportedFiles:
    """The student's files that some files import."""

    files: list[PurePosixPath]  # the starting files come first
    roots: list[PurePosixPath] = field(default_factory=list)  # from which an absolute import was found
    missing: list[tuple[PurePosixPath, Import]] = field(default_factory=list)  # with the file that imports it


def imported_files(
    starts: Iterable[PurePosixPath],
    roots: Sequence[PurePosixPath],
    source: Callable[[PurePosixPath], str | None],
    follow: Callable[[Import], bool] = lambda _: True,
) -> ImportedFiles:
    """The files that `starts` import, directly or not, looked up in `roots` and then beside the importer."""
    found = ImportedFiles(list(starts))
    seen = set(found.files)
    for path in found.files:
        for imported in filter(follow, imports_of(source(path) or "")):
            if imported.top in sys.stdlib_module_names or imported.level > len(path.parents):
                continue
            for base in [path.parents[imported.level - 1]] if imported.level else [*roots, path.parent]:
                hits = [file for file in files_run(base, imported) if source(file) is not None]
                if hits:
                    found.files.extend(hit for hit in hits if hit not in seen)
                    seen.update(hits)
                    if not imported.level and base not in found.roots:
                        found.roots.append(base)
                    break
            else:
                found.missing.append((path, imported))
    return found


def files_run(base: PurePosixPath, imported: Import) -> Iterator[PurePosixPath]:
    if imported.level:
        yield base / "__init__.py"
    for part in imported.parts:
        yield base / f"{part}.py"
        base /= part
        yield base / "__init__.py"
