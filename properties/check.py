"""One claim about an implementation, with the inputs to try it on and the function that tests it."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

from harness.properties.context import CheckContext, NotApplicable
from harness.properties.inputs.recipe import InputSpace
from harness.spec import Capabilities, Case, Feature, Scalar

Severity = Literal["required", "hazard", "off"]
CheckFunction = Callable[[CheckContext, Case], None]


@dataclass(frozen=True)
class Check:
    """A claim that right code meets on every case of `inputs`. `test` raises Violation if it does not."""

    id: str
    test: CheckFunction
    claim: str
    why: str
    hint: str
    inputs: InputSpace = field(default_factory=InputSpace)
    needs: tuple[Feature, ...] = ()
    explained_by: tuple[str, ...] = ()  # if one of these checks failed too, that is taken for the same fault
    needs_to_run: tuple[str, ...] = ("shapes",)  # the same, but only for code that could not run
    trials: int = 40  # in a grade; a fuzz run shares its budget out in the same proportions
    interleaved: bool = True  # with a second trial, whose calls would flush a cache that all modules share
    grading: Severity = "required"
    fuzzing: Severity = "required"
    binding_hint: str = ""  # for whoever can edit the binding, so never in a grade
    in_assignments: bool = True  # False for one that only `fuzz` runs, since a grade must not change
    locates: bool = False  # it compares with the formula, so a failure can be narrowed down
    asked_by: str = ""  # the key or option that a binding must set, for the check to be listed at all

    def why_skipped(self, capabilities: Capabilities) -> str | None:
        for feature in self.needs:
            if feature not in capabilities:
                return feature.value
        for name, values in self.inputs.options_for(capabilities).items():
            if not values:
                return f"the code does not take a value of `{name}` to which it applies"
        if not self.inputs.dtypes_for(capabilities):
            return f"the code is not run in {' or '.join(self.inputs.dtypes)}"
        return None

    def drawing(self, **changes: Any) -> Self:
        """The same check on other inputs."""
        return replace(self, inputs=replace(self.inputs, **changes))

    def unless(self, options: Mapping[str, Callable[[Scalar], bool]], arrays: Set[str]) -> Self:
        """The same check, for cases that have none of these options on, and none of these arrays."""

        def test(ctx: CheckContext, case: Case) -> None:
            if arrays & case.arrays.keys():
                raise NotApplicable
            self.test(ctx, case)

        off = {name: lambda value, on=on: not on(value) for name, on in options.items()}
        return (replace(self, test=test) if arrays else self).drawing(options={**self.inputs.options, **off})

    def following(self, *ids: str) -> Self:
        """The same check, which these further ones may explain."""
        return replace(self, explained_by=(*self.explained_by, *ids))


def check(id: str, **fields: Any) -> Callable[[CheckFunction], Check]:
    """Makes a Check of the function that tests it."""
    return lambda test: Check(id, test, **fields)
