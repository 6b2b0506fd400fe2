"""The stubs of all the files that an assignment's parts need, made so that they import one another."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import PurePosixPath

from harness.base.errors import UsageError
from harness.base.syntax import parse_or_raise
from harness.grading.intake.imports import Import, imported_files, imports_of, names_taken
from harness.grading.intake.statements import global_names
from harness.grading.part import Part, built_by
from harness.grading.solution import Solution, Sources
from harness.grading.stubs.layers import LayerPath, attribute_notes, layer_paths, slice_of
from harness.grading.stubs.module import ModuleStubs, assigned_by, top_level
from harness.grading.stubs.source_text import Definition, SourceText

_LAZY_ANNOTATIONS = re.compile(r"^from __future__ import .*", re.MULTILINE)


def stub_files(solution: Solution, parts: Sequence[Part], supplied: Mapping[PurePosixPath, bytes]) -> Sources:
    """For the parts' files and what they import, less the `supplied` ones. Other files are left out."""
    return _Stubber(solution, parts, supplied).stubs()


class _Stubber:
    def __init__(
        self, solution: Solution, parts: Sequence[Part], supplied: Mapping[PurePosixPath, bytes]
    ) -> None:
        self._solution, self._sources, self._parts = solution, solution.sources, parts
        self._given = [path for path in supplied if path in self._sources]
        built = [name.rpartition(":") for part in parts for name in built_by(part.spec.binding.init)]
        self._configs = {name.partition(".")[0] for _, _, name in built}
        homes = [path for module, _, _ in built if module and (path := self._module(module, parts[0].file))]
        starts = [*(part.file for part in parts), *homes, *self._given]
        files = dict.fromkeys(path for start in starts for path in solution.run_by(start))
        self._trees = {path: self._parsed(path) for path in files if path not in supplied}
        self._needed: dict[PurePosixPath, set[str]] = {path: set() for path in self._trees}
        self._layers = _layers_by_class(parts, self._trees.values())
        self._notes: dict[str, list[str]] = {}
        for part in parts:
            self._notes.setdefault(part.target, []).extend(attribute_notes(part.spec))

    def stubs(self) -> Sources:
        for part in self._parts:
            self._need(part.file, [part.target, *self._configs])
        for path in self._given:
            self._need_imports(path, self._sources[path], None)
        texts: Sources = {}
        while texts != (texts := {path: self._module_stubs(path).text() for path in self._trees}):
            for path, text in texts.items():
                self._need(path, global_names(_LAZY_ANNOTATIONS.sub("", text))[1], text)
        return texts

    def _module_stubs(self, path: PurePosixPath) -> ModuleStubs:
        tree = self._trees[path]
        imported = [each for each in imports_of(self._sources[path]) if self._home(path, each) in self._trees]
        starred = (self._trees[home] for e in imported if e.name == "*" and (home := self._home(path, e)))
        defined = (node for each in (tree, *starred) for node in top_level(each.body))
        return ModuleStubs(
            SourceText(self._sources[path]),
            tree,
            needed=self._needed[path],
            targets={part.target for part in self._parts},
            configs=self._configs,
            layers=self._layers,
            notes=self._notes,
            stubbed={*(name for node in defined for name in _code_named(node)), *(e.bound for e in imported)},
            exists=partial(self._exists, path),
        )

    def _need(self, path: PurePosixPath, names: Iterable[str], text: str = "") -> None:
        if path in self._needed and ((new := set(names) - self._needed[path]) or text):
            self._needed[path] |= new
            self._need_imports(path, text, self._needed[path] if text else new)

    def _need_imports(self, path: PurePosixPath, text: str, names: set[str] | None) -> None:
        """Follows the names, or else all that the file imports, to where they are set."""
        for each in imports_of(self._sources[path]):
            if not (home := self._home(path, each)):
                continue
            if each.name == "*":
                self._need(home, global_names(text)[1] if names is None else set(names))
            elif names is None or each.bound in names:
                self._need(home, names_taken(text, each) if _is_module(home, each) else [each.name])

    def _exists(self, path: PurePosixPath, imported: Import, depth: int = 0) -> bool:
        home = self._home(path, imported)
        if not home or home not in self._trees or imported.name == "*" or _is_module(home, imported):
            return True
        name = imported.name
        if name in self._needed[home] or any(
            name in _code_named(n) for n in top_level(self._trees[home].body)
        ):
            return True
        onward = (each for each in imports_of(self._sources[home]) if each.bound == name or each.name == "*")
        asked = (Import(e.module, e.level, name if e.name == "*" else e.name, name, True) for e in onward)
        return depth < len(self._trees) and any(self._exists(home, each, depth + 1) for each in asked)

    def _home(self, path: PurePosixPath, imported: Import) -> PurePosixPath | None:
        """The solution's file that an import in `path` ends at, if any."""
        statement = f"from {'.' * imported.level}{imported.module} import {imported.name}"
        only = statement if imported.name else f"import {imported.module}"
        sources = {**dict.fromkeys(self._sources, ""), (asking := path.with_name("?")): only}
        found = imported_files([asking], self._solution.import_roots(path), sources.get).files
        return found[-1] if found[1:] else None

    def _module(self, name: str, beside: PurePosixPath) -> PurePosixPath | None:
        return self._home(beside, Import(name, 0, "", name, True))

    def _parsed(self, path: PurePosixPath) -> ast.Module:
        try:
            return parse_or_raise(self._sources[path])
        except SyntaxError as error:
            raise UsageError(f"The solution's {path} is not valid Python: {error}. Fix that first.") from None


def _is_module(home: PurePosixPath, imported: Import) -> bool:
    return not imported.name or imported.name == (home.parent if home.stem == "__init__" else home).stem


def _code_named(node: ast.stmt) -> set[str]:
    """The function or class that a statement defines."""
    if isinstance(node, Definition):
        return {node.name}
    return assigned_by(node) if isinstance(getattr(node, "value", None), ast.Lambda) else set()


def _layers_by_class(parts: Sequence[Part], trees: Iterable[ast.Module]) -> dict[str, set[LayerPath]]:
    """A path goes on to a class's bases and layers, and to the class that a factory or an alias names."""
    nodes = [node for tree in trees for node in top_level(tree.body)]
    found: dict[str, set[LayerPath]] = {}
    pending = [(part.target, path) for part in parts for path in layer_paths(part.spec)]
    for name, path in pending:
        if not path or path in found.setdefault(name, set()):
            continue
        found[name].add(path)
        for node in (node for node in nodes if name in (*_code_named(node), *assigned_by(node))):
            if not isinstance(node, ast.ClassDef):
                pending += [(other, path) for other in _mentioned([node])]
                continue
            pending += [(base, path) for base in _mentioned(node.bases)]
            for method in (n for n in node.body if isinstance(n, ast.FunctionDef) and n.name == "__init__"):
                rest = tuple(step for step in path[1:] if not step.isdigit())
                pending += [(layer, rest) for layer in _mentioned(slice_of(method, [path]).body)]
    return found


def _mentioned(nodes: Iterable[ast.AST]) -> set[str]:
    inner = (each for node in nodes for each in ast.walk(node))
    return {getattr(each, "id", "") or getattr(each, "attr", "") for each in inner} - {""}
