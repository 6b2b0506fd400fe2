"""Lets a binding pass the name of the working dtype, which numpy's arrays cannot always show."""

from typing import Any

from harness.calling.local_subject import LocalSubject
from harness.spec.case import Case


class RopeAdapter(LocalSubject):
    variables = ("dtype",)

    def scope(self, case: Case) -> dict[str, Any]:
        return {"dtype": case.dtype} | super().scope(case)
