"""Runs the user's reference, and keeps a record of what it could not answer."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NoReturn

from msgspec import structs

from harness.calling.subject import ONE_CALL, CodeError, Observation, Request, Subject
from harness.properties.context import NotApplicable
from harness.sandbox.ending import WorkerEnded
from harness.spec import Case
from harness.spec.large_case import LargeCase

MOST_HANGS = 2  # after which only inputs as small as those that it has answered are tried


@dataclass
class ReferenceRuns:
    """The reference, as a subject. Where it gives no answer, the trial is left out and nobody is blamed."""

    subject: Subject
    within_reach: Subject  # the same, but it leaves out a large case that would take too long
    explained: Callable[[CodeError | WorkerEnded], str]
    dtypes: tuple[str, ...]  # in which it runs, the widest first
    has_gradients: bool
    is_the_formula: bool = False  # it gave the family's on a sample of small cases
    searching: bool = True  # False while a failure is being shrunk
    left_out: dict[str, str] = field(default_factory=dict)  # each kind of input, with its first example
    vetted: Counter[str] = field(default_factory=Counter)  # the trials of each law that it has passed
    _hangs: int = 0
    _largest: int = 0  # input that it has answered, in elements

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        """In the case's dtype if it can, and else in its widest."""
        if case.dtype in self.dtypes and not (seen := self.attempt(case, request)).error:
            return seen
        return self.attempt(in_dtype(case, self.dtypes[0]), request)

    def truth(self, case: Case, request: Request = ONE_CALL) -> Observation:
        """Raises NotApplicable if there is none."""
        seen = self.attempt(in_dtype(case, self.dtypes[0]), request, self.within_reach)
        if seen.error:
            self.decline("gives no answer", case, self.explained(seen.error))
        return seen

    def attempt(self, case: Case, request: Request, subject: Subject | None = None) -> Observation:
        size = sum(array.size for array in case.arrays.values())
        if self._hangs >= MOST_HANGS and (size > self._largest or isinstance(case, LargeCase)):
            raise NotApplicable("the reference is too slow for these inputs")
        try:
            seen = (subject or self.subject).run(case if self.has_gradients else case.forward_only(), request)
        except WorkerEnded as ended:
            self._hangs += ended.kind == "timeout"
            self.decline("does not finish", case, self.explained(ended))
        self._largest = max(self._largest, size)
        return seen

    def decline(self, what: str, case: Case, how: str) -> NoReturn:
        self.record(what, case, how)
        raise NotApplicable(f"the reference {what} on these inputs")

    def record(self, what: str, case: Case, how: str) -> None:
        if self.searching:
            sizes = ", ".join(f"{axis}={size}" for axis, size in case.sizes.items())
            self.left_out.setdefault(what, f"first with {sizes}: {of_the_reference(how)}")


def of_the_reference(text: str) -> str:
    """Rewords what was written of the code under test."""
    return text.replace("the code", "the reference")


def in_dtype(case: Case, dtype: str) -> Case:
    """The same numbers."""
    if isinstance(case, LargeCase) and case.recipe:
        case = replace(case, recipe=structs.replace(case.recipe, dtype=dtype))
    return replace(case, dtype=dtype)
