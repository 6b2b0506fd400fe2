"""The student's own files that hold graded names, as tests see them: those names are ours, the rest theirs.

None of such a file runs until a test asks for another name, and then only the statements that it needs.
"""

import ast
import builtins
import os
import re
import symtable
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

from harness.grading.student_tests.messages import SuiteSetup
from harness.grading.student_tests.worker.facade import Facade
from harness.grading.student_tests.worker.statements import (
    Definition,
    StatementRunner,
    bound_names,
    is_future,
    single_imports,
)

_MEMBER = re.compile(r"(\w+)[.[]")
_CHANGES_LIBRARY = re.compile(r"^sys\.path|^os\.environ|seed|\.set")


class OwnModules:
    """Makes a module's namespace stand for one of the student's files."""

    def __init__(self, facade: Facade, setup: SuiteSetup, runner: StatementRunner) -> None:
        self._facade = facade
        self._setup = setup
        self._runner = runner
        self._files: dict[str, _OwnFile] = {}

    def fill(self, namespace: dict[str, Any], path: str) -> None:
        """The stub at `path` calls this, however it is run."""
        stub, graded = self._setup.stubs[path], self._graded(path)
        namespace.update(graded)
        if stub.source or stub.home:
            self.extend(namespace, stub.source, namespace.get("__package__") or "", graded, stub.home)
        # After exec or runpy, no module is there to be asked for a name.
        if not namespace.get("__spec__") or Path(namespace.get("__file__", "")).name != Path(path).name:
            supply = namespace.pop("__getattr__", None)
            namespace.update({name: supply(name) for name in (supply("__all__") if supply else ())})

    def extend(
        self, namespace: dict[str, Any], source: str, package: str, graded: dict[str, Any], home: str = ""
    ) -> None:
        if source and source not in self._files:
            file = str(Path(self._setup.folder, source))
            own = {"__name__": namespace.get("__name__"), "__file__": file, "__package__": package, **graded}
            self._files[source] = _OwnFile(Path(self._setup.own_folder, source), own, graded, self._runner)
        namespace["__getattr__"] = partial(self._supply, self._files.get(source), home, namespace)

    def statements(self, file: str, namespace: dict[str, Any]) -> list[ast.stmt]:
        """Of a file of the suite. A copy of the module that is pasted above the tests gives way to ours."""
        body = ast.parse(Path(file).read_bytes(), file).body
        relative = Path(os.path.relpath(file, self._setup.folder)).as_posix()
        if relative not in self._setup.files or relative not in self._setup.stubs:
            return body
        namespace.update(graded := self._graded(relative))
        return [node for node in body if bound_names(node).isdisjoint(graded)]

    def _graded(self, path: str) -> dict[str, Any]:
        return {name: self._facade.shown[place] for name, place in self._setup.stubs[path].names.items()}

    def _supply(self, file: "_OwnFile | None", home: str, namespace: dict[str, Any], name: str) -> Any:
        own = file.namespace if file else {}
        if name == "__all__":
            wanted = [name for name in self._undefined_names if not name.startswith("_")]
            if file:
                file.define(wanted)
            ours = [name for name in wanted if self._facade.has(home, name)]
            return [name for name in dict.fromkeys([*namespace, *own, *ours]) if not name.startswith("_")]
        if file and (not name.startswith("__") or name in ("__version__", "__author__")):
            file.define([name])
            if name in own:
                return own[name]
        if self._facade.has(home, name):
            return self._facade.value(home, name)
        raise AttributeError(f"module {namespace.get('__name__')!r} has no attribute {name!r}")

    @cached_property
    def _undefined_names(self) -> list[str]:
        """Tests that import everything need no more than these."""
        return sorted({name for file in Path(self._setup.folder).rglob("*.py") for name in _globals_of(file)})


class _Step(NamedTuple):
    node: ast.stmt
    makes: set[str]


class _OwnFile:
    def __init__(
        self, source: Path, namespace: dict[str, Any], graded: Iterable[str], runner: StatementRunner
    ) -> None:
        self.namespace = namespace
        self._source = source
        self._graded = set(graded)
        self._runner = runner
        self._sought = set(namespace)
        self._done: set[ast.stmt] = set()

    def define(self, names: Iterable[str]) -> None:
        pending, needed = [name for name in names if name not in self._sought], set()
        for name in pending:
            if name in self._sought:
                continue
            self._sought.add(name)
            makers = [step for step in self._steps if name in step.makes]
            if not makers and not hasattr(builtins, name):
                makers = [step for step in self._steps if "*" in step.makes]
            for node, _ in makers:
                if node not in needed and node not in self._done:
                    needed.add(node)
                    pending += [part.id for part in ast.walk(node) if isinstance(part, ast.Name)]
                    pending.append("sys")  # for its changes to sys.path
        if needed:
            self._done |= needed
            ours = {name: self.namespace[name] for name in self._graded}
            nodes = [node for node, _ in self._steps if node in needed or is_future(node)]
            self._runner.run(nodes, self.namespace["__file__"], self.namespace)
            self.namespace.update(ours)

    @cached_property
    def _steps(self) -> list[_Step]:
        try:
            body = ast.parse(self._source.read_bytes(), self.namespace["__file__"]).body
        except (SyntaxError, ValueError):  # the code part reports that
            return []
        nodes = list(single_imports(body))
        imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
        libraries = {name for node in imports for name in bound_names(node)} - self._graded
        steps = [_Step(node, {*bound_names(node), *_changed_names(node, libraries)}) for node in nodes]
        return [step for step in steps if step.makes.isdisjoint(self._graded) and not _is_main(step.node)]


def _globals_of(file: Path) -> Iterator[str]:
    """Those that it reads and does not assign."""
    try:
        top = symtable.symtable(file.read_text("utf-8", "replace"), str(file), "exec")
    except (SyntaxError, ValueError):
        return
    tables, assigned = [top], {symbol.get_name() for symbol in top.get_symbols() if symbol.is_assigned()}
    for table in tables:
        tables += table.get_children()
        yield from {symbol.get_name() for symbol in table.get_symbols() if symbol.is_global()} - assigned


def _changed_names(node: ast.stmt, libraries: set[str]) -> Iterator[str]:
    """As by `table[key] = value` and `table.update(more)`. Most calls of a library change nothing in it."""
    for part in () if isinstance(node, Definition) else ast.walk(node):
        targets = list(part.targets) if isinstance(part, ast.Assign) else []
        if isinstance(part, ast.Expr | ast.For):
            call = part.value if isinstance(part, ast.Expr) else part.iter
            targets = [call.func] if isinstance(call, ast.Call) else []
        for target in targets:
            if (found := _MEMBER.match(text := ast.unparse(target))) and (
                found[1] not in libraries or _CHANGES_LIBRARY.search(text)
            ):
                yield found[1]


def _is_main(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
