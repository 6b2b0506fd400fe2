"""Picks the statements that decide what some names mean after Run All, so that scratch work never runs."""

import ast
import builtins
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, cached_property

from harness.grading.intake.alterations import Alteration
from harness.grading.intake.imports import imports_in
from harness.grading.intake.statements import ANY_NAME, Statement

_LIBRARY_SETTINGS = {"backends", "environ", "rcParams"}
_IN_CONSTANTS = {"np", "numpy", "math", "float", "int"}


def needed(
    statements: list[Statement],
    names: Collection[str],
    given: Collection[str] = (),
    extra: Collection[str] = (),
) -> list[Statement]:
    """In notebook order, what gives `names` and all that they use their last values, the `given` ones aside.

    The `extra` names are kept too, but nothing that only they need can fail the whole.
    """
    index, end = _Index(statements, names, extra), len(statements)
    pending = {(name, end, True) for name in names} | {(name, end, False) for name in extra}
    seen: set[tuple[str, int, bool]] = set()
    kept: dict[int, bool] = {}  # whether each is required
    while pending:
        seen.add(need := pending.pop())
        name, before, is_required = need
        sources = [] if name in given else list(index.sources(name, before))
        first = next((at for at, _ in sources if name in statements[at].binds), end)
        for at, is_vital in sources:
            required = is_required and is_vital
            if kept.get(at) in (True, required):
                continue
            kept[at], statement = required, statements[at]
            needs = {(used, at, required) for used in statement.uses}
            if at > first and not (required or statement.is_definition):
                needs.discard((name, at, False))  # its sources are among these, and long chains stay quick
            # It may hold on to an object that is altered further down: a base class, or a table of settings.
            needs |= {
                (used, stop, False) for used in statement.uses if (stop := index.altered_until(used, at))
            }
            needs |= {(used, end, required) for used in statement.uses_later}
            needs |= {(used, at, False) for used in index.read_by_calls(statement)}
            if statement.uses_later & {"eval", "globals"} or "eval" in statement.uses:
                needs |= {(used, end, False) for used in defined_names(statements)}
            pending |= needs - seen
    futures = [s for s in statements if isinstance(s.node, ast.ImportFrom) and s.node.module == "__future__"]
    rest = [at for at in sorted(kept) if statements[at] not in futures]
    return futures + [replace(statements[at], is_optional=not kept[at]) for at in rest]


def defined_names(statements: list[Statement]) -> set[str]:
    """The functions, classes and imports, which cost little to keep."""
    return {name for s in statements if s.is_definition or s.is_import for name in s.binds}


class _Index:
    def __init__(self, statements: list[Statement], names: Collection[str], extra: Collection[str]) -> None:
        self._statements, self._names, self._wanted = statements, names, {*names, *extra}
        self._touching: dict[str, list[int]] = defaultdict(list)
        for at, statement in enumerate(statements):
            for name in statement.binds | {each.name for each in statement.alterations}:
                self._touching[name].append(at)
        # What follows the last of the names is mostly experiments.
        self._last = max((at for at, s in enumerate(statements) if s.binds.intersection(names)), default=0)
        self._defined = defined_names(statements)
        self._reach = cache(self._reached_from)

    def sources(self, name: str, before: int) -> Iterator[tuple[int, bool]]:
        """What gives `name` its value just before a statement, and whether there is none without it."""
        earlier = self._earlier(name, before)
        chain: list[int] = []
        for at in reversed(earlier):
            if self._statements[at].is_newer:  # to grade an earlier value in its place would be unfair
                yield at, True
                return
            if not self._statements[at].node:
                continue
            chain.append(at)
            if name in self._statements[at].binds and self._settles(at, name):
                break
        chain.reverse()
        binders = [at for at in chain if name in self._statements[at].binds]
        stars = [at for at in self._earlier(ANY_NAME, before) if at > (binders[0] if binders else -1)]
        if not binders:
            imports = [at for at in stars if self._statements[at].is_import]
            is_only_hope = len(imports) == 1 and not hasattr(builtins, name)
            yield from ((at, is_only_hope and at in imports) for at in stars)
            yield from ((at, False) for at in chain if name in self._statements[at].alters)
            # A cell that does not parse is kept as it is, so that the student is shown the syntax error.
            yield from ((at, True) for at in [at for at in earlier if not self._statements[at].node][-1:])
            return
        yield from ((at, False) for at in stars)
        first, *later = (self._statements[at] for at in binders)
        yield binders[0], first.is_definition or not any(_replaces(each, first, name) for each in later)
        previous = first
        for at in (at for at in chain if at > binders[0]):
            statement = self._statements[at]
            if name in statement.binds:
                if not (statement.is_import and statement.text == previous.text):
                    yield at, False
                previous = statement
            elif any(self._matters(each, at, first) for each in statement.alterations if each.name == name):
                yield at, first.is_definition and name in statement.alters and _attaches(statement)

    def _matters(self, alteration: Alteration, at: int, maker: Statement) -> bool:
        """A training run often sets a flag of a library, or its own entry in a table of settings."""
        if alteration.name in self._names:
            return alteration.is_certain
        if maker.is_import and not alteration.is_certain:
            return False
        if not alteration.in_passing:
            return True
        if not alteration.is_certain:
            return at < self._last
        if maker.is_import and alteration.part in _LIBRARY_SETTINGS:
            return False
        if not alteration.part or self._statements[at].is_definition:
            return True
        return any(alteration.part in words for reader, words in self._readers if reader is not maker)

    @cached_property
    def _readers(self) -> list[tuple[Statement, set[str]]]:
        """The code that the names may run, with the words in it."""
        names = self._wanted.union(*map(self._reach, self._wanted))
        places = {at for name in names for at in self._touching.get(name, ())}
        code = (self._statements[at] for at in places)
        return [
            (each, set(re.findall(r"\w+", each.text)))
            for each in code
            if each.binds & names or each.is_definition
        ]

    def altered_until(self, name: str, start: int) -> int:
        """Just past the last alteration of the object that `name` means at `start`. 0 if none follows."""
        stop, touching = 0, self._touching.get(name, [])
        for at in touching[bisect_left(touching, start) :]:
            if name in self._statements[at].binds:
                break
            if name in self._statements[at].alters and at > start:
                stop = at + 1
        return stop

    def read_by_calls(self, statement: Statement) -> set[str]:
        """What the notebook's functions may read while this statement runs."""
        return set().union(*map(self._reach, statement.uses))

    def _reached_from(self, name: str) -> set[str]:
        reached: set[str] = set()
        pending = [name]
        while pending:
            for at in self._touching.get(pending.pop(), ()):
                statement = self._statements[at]
                new = statement.uses_later - reached
                if statement.is_definition or isinstance(statement.node, ast.Assign):
                    new |= (statement.uses & self._defined) - reached  # a base class, or an instance's class
                pending.extend(new)
                reached |= new
        return reached

    def _settles(self, at: int, name: str) -> bool:
        """Whether the statement cannot fail, and leaves nothing of the name's earlier value."""
        statement = self._statements[at]
        if statement.is_definition:
            return getattr(statement.node, "name", "") == name
        return name not in self._defined and _is_constant(statement)

    def _earlier(self, name: str, before: int) -> list[int]:
        touching = self._touching.get(name, [])
        return touching[: bisect_left(touching, before)]


def _is_constant(statement: Statement) -> bool:
    if not isinstance(node := statement.node, ast.Assign | ast.AnnAssign) or node.value is None:
        return False
    called = (part.func for part in ast.walk(node.value) if isinstance(part, ast.Call))
    return statement.uses <= _IN_CONSTANTS and all(isinstance(each, ast.Name) for each in called)


def _replaces(statement: Statement, first: Statement, name: str) -> bool:
    """Whether the name can do without its first value, once this statement has run."""
    if not first.is_import:
        return name not in statement.uses
    packages = [{i.top for i in imports_in(s.node)} if s.node else set() for s in (statement, first)]
    return statement.is_import and packages[0] != packages[1]


def _attaches(statement: Statement) -> bool:
    """Whether it gives a class a method or an attribute, and does nothing else."""
    return (
        statement.is_definition or isinstance(statement.node, ast.Assign) or statement.text[:7] == "setattr"
    )
