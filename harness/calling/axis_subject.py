"""Tells code along which axis to work."""

from typing import Any

from harness.calling.errors import BindingError
from harness.calling.local_subject import LocalSubject
from harness.spec import SOURCE, Case


class AxisSubject(LocalSubject):
    """The code gets `axis` as a number: where S lies in its x. The option says from which end to count."""

    def settings(self, case: Case) -> dict[str, Any]:
        scope, layout = super().settings(case), next(e.layout for e in self.spec.arrays if e.name == "x")
        if (SOURCE,) not in layout.theirs:
            raise BindingError("call", "S must be an axis of its own in `x`.")
        rank = len(layout.shape(case.sizes)) if scope["axis"] == "negative" else 0
        return scope | {"axis": layout.position(SOURCE, case.sizes) - rank}
