"""Sifts mutmut's mutations of the references down to those that are fair to grade tests by."""

import ast
import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from harness.engine.references import ReferencePool
from harness.engine.similarity import fail_alike
from harness.mutants.mutant import Mutant
from harness.mutating.edits import derive_edits, for_flavours
from harness.mutating.kills import KillFinder, KillRecord
from harness.mutating.operators import SourceChange, changes_of

# The checks that a thorough student's suite has too: values, gradients and parameters on valid input.
# A mutant that one of them kills is scored. What is left touches validation, rng or proj, and is stretch.
SCORED_BY = ("length-mask", "parameters", "masked-weights", "formula", "gradients", "empty-row")
MESSAGE, CRASH, EQUIVALENT, REPEAT = (
    "only edit a message",
    "crash on valid input",
    "cannot be told from the reference",
    "behave like another mutant",
)


Wording = tuple[str, str, str]  # the function, and its code before and after


class _Candidate(NamedTuple):
    wording: Wording
    record: KillRecord


class MutantFilter:
    """Keeps the mutations that run, are killed, and differ from every known mutant."""

    def __init__(self, references: ReferencePool) -> None:
        self._family, self._catalogue = references.family, references.catalogue
        self._finder = KillFinder(references)
        self.dropped: Counter[str] = Counter()  # mutations, by the reason
        self.tried = 0
        self._repeats: set[Wording] = set()  # costly to find, and the same in the next reference
        self.flavours = [f for f, each in self._catalogue.references.items() if each.framework.installed]

    def mutants(self, tracked: Callable[[list[SourceChange], str], Iterable[SourceChange]]) -> list[Mutant]:
        """Twin mutations of different references become one mutant. `tracked` may show progress."""
        groups: list[dict[str, _Candidate]] = []
        for flavour in self.flavours:
            changes = list(changes_of(self._catalogue.references[flavour].source))
            self.tried += len(changes)
            for find in self._distinct(tracked(changes, flavour), flavour):
                lacking = (group for group in groups if flavour not in group)
                if twins := next((g for g in lacking if self._are_twins(next(iter(g.values())), find)), None):
                    twins[flavour] = find
                else:
                    groups.append({flavour: find})
        return [self._mutant(group) for group in groups]

    def _distinct(self, changes: Iterable[SourceChange], flavour: str) -> Iterator[_Candidate]:
        catalogue, finder = self._catalogue, self._finder
        reference = catalogue.references[flavour]
        known = [source for each in catalogue.variants if (source := catalogue.mutated([each], flavour))]
        for change in changes:
            wording = change.function, *smallest_difference(reference.source, change.source)
            mutated = replace(reference, source=change.source)
            if without_messages(change.source) == without_messages(reference.source):
                reason = MESSAGE
            elif wording in self._repeats:
                reason = REPEAT
            elif (record := finder.record(mutated, until_crash=True)).crash:
                reason = CRASH  # a test with no assertion would kill it
            elif not record.kills:
                reason = EQUIVALENT
            elif any(finder.behaves_like(record, source) for source in known):
                reason = REPEAT
                self._repeats.add(wording)
            else:
                known.append(mutated)
                yield _Candidate(wording, record)
                continue
            self.dropped[reason] += 1

    def _are_twins(self, one: _Candidate, other: _Candidate) -> bool:
        if one.wording == other.wording:
            return True
        for mine, theirs in ((one.record, other.record), (other.record, one.record)):
            runner = self._finder.runner(theirs.mutated)
            for check in self._finder.checks(theirs.mutated):
                if check.id in mine.kills:
                    case, violation = mine.kills[check.id]
                    found = runner.violation(check, case)
                    if not found or not fail_alike(runner.capabilities, violation, found):
                        return False
        return True

    def _mutant(self, group: dict[str, _Candidate]) -> Mutant:
        references = self._catalogue.references
        (function, before, after), record = next(iter(group.values()))
        killers = [check for check in self._finder.checks(record.mutated) if check.id in record.kills]
        telling = min(killers, key=lambda check: check.id not in SCORED_BY)
        scored = telling.id in SCORED_BY
        symptom = f" With this mutant, {record.kills[telling.id][1].message}."
        digest = hashlib.sha256(f"{record.mutated.flavour} {before} {after}".encode()).hexdigest()[:4]
        edits = {f: derive_edits(references[f].source, group[f].record.mutated.source) for f in group}
        return Mutant(
            id=f"{function.strip('_').replace('_', '-')}-{digest}",
            title=f"in {function}, `{before}` becomes `{after}`",
            edits=tuple(for_flavours(edits, references)),
            format=self._catalogue.format,
            family=self._family.name,
            tier="scored" if scored else "stretch",
            test_hint=f"Test this: {telling.claim}{'' if scored else symptom}",
            generated=True,
        )


def without_messages(source: str) -> str:
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call):
            node.exc.args = []
        elif isinstance(node, ast.Assert):
            node.msg = None
    return ast.dump(tree)


def smallest_difference(reference: str, changed: str) -> tuple[str, str]:
    """The innermost call, operation or statement that holds the change, before and after it."""
    old: ast.AST = ast.parse(reference)
    new: ast.AST = ast.parse(changed)
    smallest = old, new
    while type(old) is type(new):
        if isinstance(old, ast.stmt | ast.Call | ast.Compare | ast.BinOp | ast.BoolOp | ast.Subscript):
            smallest = old, new
        mine, theirs = (list(ast.iter_child_nodes(node)) for node in (old, new))
        differing = [(a, b) for a, b in zip(mine, theirs, strict=False) if ast.dump(a) != ast.dump(b)]
        if len(mine) != len(theirs) or len(differing) != 1:
            break
        old, new = differing[0]
    return ast.unparse(smallest[0]).partition("\n")[0], ast.unparse(smallest[1]).partition("\n")[0]
