"""Gives checks the severities that a binding's `checks` table sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from harness.base.errors import nearest
from harness.calling.errors import BindingError
from harness.properties.check import Check, Severity
from harness.properties.context import CheckContext, Inconclusive, Violation
from harness.spec import Case

HAZARDS = "hazards"  # in the table, stands for every hazard that is not named
_SEVERITIES: dict[str, Severity] = {"error": "required", "hazard": "hazard", "waived": "off"}


def with_severities(checks: Sequence[Check], table: Mapping[str, str]) -> list[Check]:
    """The same in a grade as in a fuzz run. Those that are waived are "off"."""
    valid = [HAZARDS, *(check.id for check in checks)]
    for name in (name for name in table if name not in valid):
        raise BindingError("checks", f"this binding has no check `{name}`. {nearest(name, valid)}")
    return [_with_severity(check, table.get(check.id), table.get(HAZARDS, "hazard")) for check in checks]


def _with_severity(check: Check, named: str | None, of_hazards: str) -> Check:
    """A required check can end in a hazard too, as when a stride is refused. That follows the table too."""
    setting = named or of_hazards
    severity = _SEVERITIES[setting] if named or check.fuzzing == "hazard" else check.fuzzing

    def test(ctx: CheckContext, case: Case) -> None:
        try:
            check.test(ctx, case)
        except Violation as violation:
            if violation.hazard and setting == "waived":
                raise Inconclusive("it found only hazards, which the binding waives") from None
            violation.hazard = False
            raise

    return replace(
        check, grading=severity, fuzzing=severity, test=check.test if setting == "hazard" else test
    )
