"""One claim about an implementation, with the inputs to try it on and the function that checks it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from harness.properties.capabilities import LACKING, Profile
from harness.properties.context import Trial
from harness.properties.inputs.recipe import Draw
from harness.spec.case import Case, Scalar

Severity = Literal["required", "hazard", "off"]
Check = Callable[[Trial, Case], None]


@dataclass(frozen=True)
class Property:
    id: str
    claim: str
    why: str
    hint: str
    check: Check
    draw: Draw = field(default_factory=Draw)
    needs: tuple[str, ...] = ()  # features of the subject
    after: tuple[str, ...] = ()  # when one of these failed too, it is taken to be the same fault
    rests_on: tuple[str, ...] = ()  # the same, but only for code that could not run
    trials: int = 40  # in a grade; a fuzz run shares its budget out in the same proportions
    grading: Severity = "required"
    fuzzing: Severity = "required"

    def options_for(self, profile: Profile) -> dict[str, tuple[Scalar, ...]]:
        usable = self.draw.options
        return {
            name: tuple(filter(usable[name], values)) if name in usable else values
            for name, values in profile.options.items()
        }

    def dtypes_for(self, profile: Profile) -> tuple[str, ...]:
        return (
            tuple(d for d in self.draw.dtypes if d in profile.dtypes)
            if self.draw.dtypes
            else profile.dtypes[:1]
        )

    def why_skipped(self, profile: Profile) -> str | None:
        for feature in self.needs:
            if feature not in profile:
                return LACKING.get(feature, f"the code does not take or give `{feature}`")
        for name, values in self.options_for(profile).items():
            if not values:
                return f"the code does not take a value of `{name}` to which it applies"
        return None if self.dtypes_for(profile) else f"the code is not run in {' or '.join(self.draw.dtypes)}"

    def drawing(self, **changes: Any) -> "Property":
        """The same law on other inputs."""
        return replace(self, draw=replace(self.draw, **changes))


def law(id: str, *, claim: str, why: str, hint: str, **more: Any) -> Callable[[Check], Property]:
    """Turns a check into a Property."""
    return lambda check: Property(id, claim, why, hint, check, **more)


def following(prerequisites: Iterable[str], *laws: Property) -> tuple[Property, ...]:
    """`laws`, each with further prerequisites."""
    return tuple(replace(each, after=(*each.after, *prerequisites)) for each in laws)
