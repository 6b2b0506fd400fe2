"""One file's stubs: its imports, signatures and docstrings, and its named layers."""

import ast
import copy
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from textwrap import indent

from harness.grading.intake.imports import Import, imports_in
from harness.grading.stubs.layers import LayerPath, reads, slice_of, split, stored_arguments
from harness.grading.stubs.source_text import INDENT, Definition, SourceText

TO_WRITE = "raise NotImplementedError"
_CONSTRUCTORS = ("__init__", "__post_init__")
_RECORDS = ("dataclass", "define", "NamedTuple", "TypedDict", "Enum", "Struct", "BaseModel")


@dataclass(frozen=True)
class ModuleStubs:
    """Writes them. A variable is left out unless it is `needed`."""

    source: SourceText
    tree: ast.Module
    needed: Set[str]  # by the stubs of any file
    targets: Set[str]
    configs: Set[str]  # the classes that a binding builds, to pass to a constructor
    layers: Mapping[str, Set[LayerPath]]  # by class
    notes: Mapping[str, Sequence[str]]  # comments, by class
    stubbed: Set[str]  # the names here that stand for a stub, which cannot run on import
    exists: Callable[[Import], bool]  # whether an import still finds its name

    def text(self) -> str:
        text, last = "".join(self.source.docstring(self.tree)), "docstring"
        for kind, piece in self._pieces(self.tree.body):
            gap = "\n\n\n" if "definition" in (kind, last) else "\n" if kind == last else "\n\n"
            text, last = text + gap * bool(text) + piece, kind
        return text + "\n" * bool(text)

    def _pieces(self, body: Sequence[ast.stmt]) -> Iterator[tuple[str, str]]:
        for node in top_level(body):
            if isinstance(node, Definition):
                if node.name in self.needed or not (node.name.startswith("test_") or node.name == "main"):
                    yield "definition", self._definition(node)
            elif _only_imports(node):
                group = f"imports after line {self.source.blank_line_before(node)}"
                yield from ((group, self.source.statement(each)) for each in self._imports(node))
            elif isinstance(node, ast.Expr) and ast.unparse(node).startswith("sys.path."):
                yield "path", self.source.statement(node)
            elif (names := assigned_by(node)) == {"__all__"}:
                continue  # it may list what is left out
            elif names and (function := _as_function(node)):
                yield "definition", function
            elif names & self.needed:
                yield from self._variable(node, names)

    def _imports(self, node: ast.stmt) -> list[ast.stmt]:
        if not isinstance(node, ast.ImportFrom):
            return [node]
        names = [alias for alias, each in zip(node.names, imports_in(node), strict=True) if self.exists(each)]
        return [node if names == node.names else ast.ImportFrom(node.module, names, node.level)] * bool(names)

    def _variable(self, node: ast.stmt, names: set[str]) -> Iterator[tuple[str, str]]:
        if self._can_run(node):
            yield "variable", self.source.statement(node)
            return
        for name in sorted(names):
            if name in self.targets:
                yield "definition", f"def {name}(*args, **kwargs):\n{INDENT}{TO_WRITE}"
            else:
                annotation = f": {ast.unparse(node.annotation)}" if isinstance(node, ast.AnnAssign) else ""
                yield "variable", f"{name}{annotation} = None  # to write"

    def _can_run(self, node: ast.AST) -> bool:
        """On import, and without showing a function's body."""
        inner = list(ast.walk(node))
        called = (name for each in inner if isinstance(each, ast.Call) for name in reads(each.func))
        return not any(isinstance(each, ast.Lambda) for each in inner) and self.stubbed.isdisjoint(called)

    def _definition(self, node: Definition, owner: ast.ClassDef | None = None) -> str:
        decorators = (
            d for d in node.decorator_list if self._can_run(d) and self.stubbed.isdisjoint(reads(d))
        )
        heading = [*(f"@{ast.unparse(each)}" for each in decorators), self._heading(node)]
        docstring = self.source.docstring(node)
        if isinstance(node, ast.ClassDef):
            notes = "\n".join(dict.fromkeys(self.notes.get(node.name, ())))
            members = self._members(node) or ["pass"] * (not docstring)
            body = "\n\n".join(filter(None, [*docstring, notes, *members]))
        elif owner and isinstance(node, ast.FunctionDef) and node.name in _CONSTRUCTORS:
            body = "\n".join([*docstring, *self._constructor(node, owner)])
        else:
            body = "\n".join([*docstring, TO_WRITE])
        return "\n".join([*heading, indent(body, INDENT)])

    def _heading(self, node: Definition) -> str:
        if isinstance(node, ast.ClassDef) or self._can_run(node.args):
            return self.source.heading(node)
        bare = copy.deepcopy(node)
        bare.body, bare.decorator_list = [], []
        for defaults in (bare.args.defaults, bare.args.kw_defaults):
            for at, value in enumerate(defaults):
                if value and not self._can_run(value):
                    defaults[at] = ast.Constant(None)
        return ast.unparse(bare)

    def _members(self, node: ast.ClassDef) -> list[str]:
        """A record's fields are its signature. Any other constant stays only if a stub reads it."""
        methods = [self._definition(each, node) for each in node.body if isinstance(each, Definition)]
        marks = " ".join(map(ast.unparse, (*node.bases, *node.decorator_list)))
        is_record = node.name in self.configs or any(mark in marks for mark in _RECORDS)
        used, fields, aliases = _words_in(methods), [], []
        for each in reversed([piece for member in node.body for piece in split(member)]):
            if not (names := assigned_by(each)):
                continue
            if function := _as_function(each):
                methods.append(function)
            elif getattr(getattr(each, "value", None), "id", None) in _defined_in(node):
                aliases.append(self.source.statement(each))
            elif names & used or (is_record and (isinstance(each, ast.AnnAssign) or not methods)):
                fields += [text for _, text in self._variable(each, names)]
                used |= reads(each)
        return [*filter(None, ["\n".join(reversed(fields)), *methods, "\n".join(aliases)])]

    def _constructor(self, node: ast.FunctionDef, owner: ast.ClassDef) -> list[str]:
        if owner.name in self.configs:
            return [*map(self.source.statement, stored_arguments(node))] or [TO_WRITE]
        paths = self.layers.get(owner.name, set())
        kept = slice_of(node, paths)
        stored = (each for each in ast.walk(owner) if isinstance(getattr(each, "ctx", None), ast.Store))
        own = {each.attr for each in stored if isinstance(each, ast.Attribute)}
        if lacking := sorted(own & {path[0] for path in paths} - kept.layers):
            ending = [
                f"# Make these layers, by these names: {', '.join(f'self.{n}' for n in lacking)}.",
                TO_WRITE,
            ]
        elif kept.layers or (paths and len(kept.body) == len(node.body)):
            ending = ["# Keep the names of the layers, and add whatever else you need."]
        else:
            ending = [TO_WRITE]
        return [*map(self.source.statement, kept.body), *ending]


def top_level(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    """Those that run on import. A block that does more than import gives what its branches define."""
    for node in (piece for each in body for piece in split(each)):
        if not isinstance(node, ast.If | ast.Try | ast.With) or _only_imports(node):
            yield node
        elif not (isinstance(node, ast.If) and "__name__" in reads(node.test)):
            branches = [node, *getattr(node, "handlers", ())]
            inner = top_level([*(each for b in branches for each in b.body), *getattr(node, "orelse", ())])
            yield from (each for each in inner if not _only_imports(each) or isinstance(node, ast.With))


def assigned_by(node: ast.stmt) -> set[str]:
    targets = node.targets if isinstance(node, ast.Assign) else []
    targets = [node.target] if isinstance(node, ast.AnnAssign) else targets
    inner = (each for target in targets for each in ast.walk(target))
    return {each.id for each in inner if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}


def _only_imports(node: ast.stmt) -> bool:
    """Also a block that tries some, and notes whether they worked."""

    def is_plain(each: ast.AST) -> bool:
        if isinstance(each, ast.Assign):
            return isinstance(each.value, ast.Constant) and isinstance(each.value.value, bool | None)
        kinds = ast.Import | ast.ImportFrom | ast.Pass | ast.If | ast.Try
        return isinstance(each, kinds) or not isinstance(each, ast.stmt | ast.Lambda)

    return any(imports_in(node)) and all(map(is_plain, ast.walk(node)))


def _as_function(node: ast.stmt) -> str:
    match node:
        case ast.Assign([ast.Name(name)], ast.Lambda(arguments)):
            bare = ast.arguments(**{**vars(arguments), "defaults": [], "kw_defaults": []})
            bare.defaults = [_constant(value) for value in arguments.defaults]
            bare.kw_defaults = [value and _constant(value) for value in arguments.kw_defaults]
            return f"def {name}({ast.unparse(bare)}):\n{INDENT}{TO_WRITE}"
    return ""


def _constant(value: ast.expr) -> ast.expr:
    return value if isinstance(value, ast.Constant | ast.UnaryOp) else ast.Constant(None)


def _defined_in(node: ast.ClassDef) -> set[str]:
    return {each.name for each in node.body if isinstance(each, Definition)}


def _words_in(definitions: Sequence[str]) -> set[str]:
    """The names and attributes that this code reads."""
    nodes = (node for text in definitions for node in ast.walk(ast.parse(text)))
    read = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Load))
    return {getattr(node, "id", "") or getattr(node, "attr", "") for node in read}
