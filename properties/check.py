"""One claim about an implementation, with the inputs to try it on and the function that checks it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from harness.properties.capabilities import LACKING, Capabilities
from harness.properties.context import CheckContext
from harness.properties.inputs.recipe import InputSpace
from harness.spec.case import Case, Scalar

Severity = Literal["required", "hazard", "off"]
CheckFunction = Callable[[CheckContext, Case], None]


@dataclass(frozen=True)
class Check:
    id: str
    claim: str
    why: str
    hint: str
    check: CheckFunction
    draw: InputSpace = field(default_factory=InputSpace)
    needs: tuple[str, ...] = ()  # features of the subject
    explained_by: tuple[str, ...] = ()  # when one of these failed too, it is taken to be the same fault
    needs_to_run: tuple[str, ...] = ()  # the same, but only for code that could not run
    trials: int = 40  # in a grade; a fuzz run shares its budget out in the same proportions
    grading: Severity = "required"
    fuzzing: Severity = "required"

    def options_for(self, capabilities: Capabilities) -> dict[str, tuple[Scalar, ...]]:
        usable = self.draw.options
        return {
            name: tuple(filter(usable[name], values)) if name in usable else values
            for name, values in capabilities.options.items()
        }

    def dtypes_for(self, capabilities: Capabilities) -> tuple[str, ...]:
        return (
            tuple(d for d in self.draw.dtypes if d in capabilities.dtypes)
            if self.draw.dtypes
            else capabilities.dtypes[:1]
        )

    def why_skipped(self, capabilities: Capabilities) -> str | None:
        for feature in self.needs:
            if feature not in capabilities:
                return LACKING.get(feature, f"the code does not take or give `{feature}`")
        for name, values in self.options_for(capabilities).items():
            if not values:
                return f"the code does not take a value of `{name}` to which it applies"
        return (
            None
            if self.dtypes_for(capabilities)
            else f"the code is not run in {' or '.join(self.draw.dtypes)}"
        )

    def drawing(self, **changes: Any) -> "Check":
        """The same law on other inputs."""
        return replace(self, draw=replace(self.draw, **changes))


def check(id: str, *, claim: str, why: str, hint: str, **more: Any) -> Callable[[CheckFunction], Check]:
    """Turns a check into a Check."""
    return lambda check: Check(id, claim, why, hint, check, **more)


def following(prerequisites: Iterable[str], *laws: Check) -> tuple[Check, ...]:
    """`laws`, each with further prerequisites."""
    return tuple(replace(each, explained_by=(*each.explained_by, *prerequisites)) for each in laws)
