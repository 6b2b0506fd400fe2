"""The part of the tracer that makes steps: names, attributes, branches that meet, and writes in place."""

import ast
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.grading.code.lines.operations import LIKE, QUERIES
from harness.grading.code.lines.sources import Sources, Unreadable
from harness.grading.code.lines.steps import UNKNOWN, CodeStep

MAX_WORK = 10_000  # steps and statements in one trace; a layer takes about 500


@dataclass(eq=False)
class Scope:
    """The names of a module, a class or a running function."""

    file: Path
    outer: "Scope | None" = None
    names: dict[str, CodeStep] = field(default_factory=dict)
    pending: dict[str, list[ast.stmt]] = field(default_factory=dict)  # a module's, run when first needed
    bases: list["Scope"] | None = None  # a class's, those that the student wrote
    returned: list[CodeStep] = field(default_factory=list)
    shared: set[str] = field(default_factory=set)  # declared global or nonlocal

    def member(self, name: str) -> CodeStep | None:
        inherited = (found for base in self.bases or () if (found := base.member(name)))
        return self.names.get(name) or next(inherited, None)


@dataclass(frozen=True)
class Closure:
    """A function of the student's."""

    node: ast.FunctionDef | ast.Lambda
    scope: Scope
    decorators: tuple[CodeStep, ...] = ()
    bound: tuple[CodeStep, ...] = ()  # its first arguments


class StepMaker:
    """Records steps at the place that the tracer has reached."""

    def __init__(self, sources: Sources, entry: Path) -> None:
        self.sources, self.steps = sources, list[CodeStep]()
        self.scope, self.line, self.context = Scope(entry), 1, tuple[CodeStep, ...]()
        self._work = 0

    def tick(self) -> None:
        self._work += 1
        if self._work > MAX_WORK:
            raise Unreadable

    @contextmanager
    def within(self, scope: Scope, context: Sequence[CodeStep]) -> Iterator[None]:
        saved = self.scope, self.line, self.context
        self.scope, self.context = scope, tuple(context)
        yield
        self.scope, self.line, self.context = saved

    def step(self, op: str, *operands: CodeStep, **more: Any) -> CodeStep:
        self.tick()
        self.steps.append(CodeStep(op, self.scope.file, self.line, operands, context=self.context, **more))
        return self.steps[-1]

    def literal(self, value: object) -> CodeStep:
        return self.step("<literal>", literal=value)

    def library(self, name: str) -> CodeStep:
        known = {"inf": math.inf, "ninf": -math.inf, "nan": math.nan, "newaxis": None}
        if name.lower() in known:
            return self.literal(known[name.lower()])
        return self.step("<library>", name=name)

    def group(self, items: Sequence[CodeStep]) -> CodeStep:
        return self.step("<group>", *items, parts=dict(enumerate(items)))

    def alias(self, value: CodeStep) -> CodeStep:
        same = {"name": value.name, "literal": value.literal, "parts": value.parts, "code": value.code}
        return self.step("<alias>", value, **same)

    def operation(self, name: str, *operands: CodeStep) -> CodeStep:
        op = name.lower()
        if op in QUERIES or (op in ("subscript", "<item>") and operands[0].origin.op == "<query>"):
            return self.step("<query>", looks_at=operands, name=op)
        if op in LIKE:
            return self.step(op, *operands[1:], looks_at=operands[:1])
        return self.step(op, *operands, name=name)

    def either(self, choices: Sequence[CodeStep], *tests: CodeStep) -> CodeStep:
        """One of several values. Groups of one length stay apart, item by item."""
        choices = list(dict.fromkeys(choices))
        if len(choices) == 1:
            return choices[0]
        first = next((each for each in choices if each.parts or each.code), choices[0])
        parts = dict(first.parts)
        for key in parts if first.origin.op == "<group>" else ():
            parts[key] = self.either([each.parts[key] for each in choices if key in each.parts], *tests)
        return self.step("<either>", *choices, *tests, parts=parts, code=first.code)

    def write(self, op: str, target: CodeStep, *operands: CodeStep) -> CodeStep:
        """From now on, each name of `target` means the new step."""
        tests = [outer for outer in self.context if outer.op == "<test>"]
        step = self.step(op, target, *operands, *tests[-1:], in_place=True)
        while target.op == "<alias>":
            target.became, target = step, target.operands[0]
        if target.op not in ("<library>", "<literal>", "<instance>"):
            target.became = step
        if target.op == "subscript":  # as in x[i][:n] = 1
            whole = target.operands[0].latest
            self.write(op, whole, step).parts = whole.parts
        return step

    def store(self, owner: CodeStep, name: str, value: CodeStep) -> CodeStep:
        """Sets an attribute. Under a test, it may also keep its old value."""
        step = self.step("<store>", value, looks_at=(owner,), name=name)
        held = (
            owner.code.names if owner.origin.op == "<code>" and isinstance(owner.code, Scope) else owner.parts
        )
        new = self.alias(step)
        step.parts = new.parts = value.parts
        new.code = value.code
        held[name] = self.either([new, held[name]]) if name in held and step.tests else new
        return step

    def items(self, value: CodeStep) -> list[CodeStep]:
        """Those of a short tuple that is written out, or else one that stands for all."""
        is_written_out = value.origin.op == "<group>" and 0 < len(value.parts) <= 8
        if is_written_out and all(isinstance(key, int) for key in value.parts):
            return [part.latest for part in value.parts.values()]
        if value.origin.op in ("zip", "enumerate"):
            counter = [self.step("<item>")] if value.origin.op == "enumerate" else []
            columns = [self.either(self.items(each)) for each in value.origin.operands]
            return [self.group(counter + columns)]
        return [self.operation("<item>", value)]


def is_true(node: ast.expr, value: CodeStep) -> bool | None:
    """None unless it is sure. An attribute may hold something else in a later call."""
    if value.literal is UNKNOWN or any(isinstance(each, ast.Attribute) for each in ast.walk(node)):
        return None
    return bool(value.literal)
