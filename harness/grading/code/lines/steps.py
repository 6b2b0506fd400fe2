"""What a program computes, as a graph of steps, and the questions that can be asked of it."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

UNKNOWN = object()


@dataclass(eq=False)
class CodeStep:
    """One operation at one line, and the value that it gives.

    `op` is the lower-case name of a library's function, a method or an operator's AST class, so `tanh(x)`
    and `x.tanh()` are alike. The tracer's own kinds are in angle brackets.
    """

    op: str
    file: Path
    line: int
    operands: tuple["CodeStep", ...] = ()  # whose values it uses; the array that is acted on comes first
    looks_at: tuple["CodeStep", ...] = ()  # whose shape or type it asks for, or which it passes to a helper
    context: tuple["CodeStep", ...] = ()  # the calls, tests, `with` items and decorators that it runs under
    name: str = ""  # of the attribute, function or library object, as written
    literal: Any = UNKNOWN
    parts: dict[Any, "CodeStep"] = field(default_factory=dict)  # known items or attributes
    code: Any = None  # the student's function, class or module that it stands for
    in_place: bool = False  # it writes into its first operand
    became: "CodeStep | None" = None  # the step that wrote into it

    def inside(self, function: str) -> bool:
        return any(outer.op == "<call>" and outer.name == function for outer in self.context)

    @property
    def tests(self) -> list["CodeStep"]:
        return [outer for outer in self.context if outer.op == "<test>"]

    @property
    def latest(self) -> "CodeStep":
        """The same value, after all that has been written into it."""
        step = self
        while step.became:
            step = step.became
        return step

    @property
    def origin(self) -> "CodeStep":
        """The same value, before it was given other names."""
        step = self
        while step.op == "<alias>":
            step = step.operands[0]
        return step


Steps = set[CodeStep]


def before(steps: Iterable[CodeStep], through: Callable[[CodeStep], bool] = lambda _: True) -> Steps:
    """These steps, and all whose values they use. Any other than a step to go `through` is a dead end."""
    found, pending = set(), list(steps)
    while pending:
        if (step := pending.pop()) not in found:
            found.add(step)
            pending.extend(step.operands if through(step) else ())
    return found


def named(steps: Iterable[CodeStep], ops: Collection[str]) -> Steps:
    return {step for step in steps if step.op in ops}


@dataclass
class Trace:
    """The steps of one call, and of building the object that it was made on."""

    steps: list[CodeStep]  # each comes after its operands
    inputs: dict[str, CodeStep]
    result: CodeStep
    instance: CodeStep

    @cached_property
    def live(self) -> Steps:
        """The steps that the result depends on."""
        return before([self.result])

    def after(self, steps: Iterable[CodeStep], through: Callable[[CodeStep], bool] = lambda _: True) -> Steps:
        """These steps, and all that use their values by way of steps to go `through`."""
        found = set(steps)
        for step in self.steps:
            if not found.isdisjoint(step.operands) and through(step):
                found.add(step)
        return found

    def given(self, *names: str) -> Steps:
        return {self.inputs[name] for name in names if name in self.inputs}

    def using(self, *names: str) -> Steps:
        """The steps whose value depends on one of these inputs."""
        return self.after(self.given(*names))
