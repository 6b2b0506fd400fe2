"""How far a subject goes: a large case that it refuses, or has no time or memory for, is not tested."""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod

from msgspec import structs

from harness.calling.subject import ONE_CALL, CallCost, Observation, Request, Subject
from harness.properties.context import NotApplicable
from harness.properties.inputs.large_cases import build_large
from harness.properties.inputs.large_recipes import FEW_HEADS
from harness.sandbox.ending import WorkerEnded
from harness.spec import QUERIES, SOURCE, Capabilities, Case
from harness.spec.formula import Formula
from harness.spec.large_case import LargeCase, LargeRecipe

# Without --max-length, a case is left out if it is expected to need more than this.
CALL_SECONDS = 10.0
MEMORY = 2 << 30
# Once the calls of one dtype and direction have taken this long, only quick cases and longer ones still run.
TOTAL_SECONDS = 12.0
QUICK_SECONDS = 0.3
PATIENCE = 6  # times what a call is expected to take, before it counts as a timeout
_SMALL_WIDTH = 4


@dataclass
class _Record:
    """Of the large cases of one dtype, forward or backward."""

    longest: int = 0  # that ran
    work: float = 0.0  # of the largest that ran
    rate: float = 0.0  # seconds for a unit of work
    spent: float = 0.0  # of the budget
    spent_up_to: int = 0  # the longest that ran on it
    limit: int | None = None  # beyond which the code refuses, or fails to answer
    refuses: bool = False  # so a case of just that length is worth running
    why: str = ""  # a longer one was not run
    last: tuple[LargeCase, Request] | None = None  # the one that set `rate`, unless it was timed twice


@dataclass
class Reach:
    """A subject that raises NotApplicable for such a case, and says afterwards what was left out."""

    subject: Subject
    formula: Formula
    capabilities: Capabilities
    max_length: int | None = None  # if the user gave it, it must be reached
    searching: bool = True  # False while a failure is being shrunk, when every case is run as it is
    _records: dict[tuple[str, bool], _Record] = field(default_factory=lambda: defaultdict(_Record))
    _widths: dict[tuple[str, bool, tuple[int, ...]], str] = field(default_factory=dict)  # that are refused
    _heads: tuple[int, str] | None = None  # the fewest that were refused, with the error
    _latest: LargeRecipe | None = None  # that was run
    _baseline: int = 0  # the worker's memory before its first large case
    _memory: tuple[int, int] = (0, 1)  # what it has grown by since, and the most pairs that it was given

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        if not isinstance(case, LargeCase):
            return self.subject.run(case, request)
        record, length = self._records[case.dtype, bool(case.upstream)], length_of(case)
        is_new = case.recipe != self._latest  # a check may need to run its case again
        if self.searching and is_new and (why := self._why_not(case, record)):
            record.why = record.why or why * (length > record.longest)
            raise NotApplicable
        self._latest = case.recipe
        case = replace(case, seconds=PATIENCE * record.rate * self._work(case))
        try:
            seen = self.subject.run(case, request)
        except WorkerEnded as ended:
            if ended.kind not in ("timeout", "memory") or not self.searching:
                raise
            record.limit, record.why = (
                min(record.longest, length - 1),
                f"at {length} the code {ended.message}",
            )
            raise NotApplicable from None
        if seen.cost and not seen.error:
            self._count(case, request, record, seen.cost)
        elif seen.error and seen.error.kind == "raised" and self.searching and request == ONE_CALL:
            self._excuse(case, record, f"{seen.error.types[0]}: {seen.error.message}")
        return seen

    def renew_budget(self, dtype: str) -> None:
        """For a further check, which would otherwise get no long case of slow code."""
        if record := self._records.get((dtype, False)):
            record.spent, record.spent_up_to = 0.0, 0

    def within(self, recipe: LargeRecipe) -> LargeRecipe:
        """Shortened to the longest that the code is known to take."""
        record = self._records.get((recipe.dtype, recipe.gradients))
        if not record or not record.refuses or not record.limit:
            return recipe
        lengths = {axis: min(recipe.sizes[axis], n) for axis, n in self._lengths(record.limit).items()}
        return structs.replace(recipe, sizes=recipe.sizes | lengths)

    def not_tested(self) -> Iterator[str]:
        by_reason: dict[tuple[int, str], list[tuple[str, bool]]] = {}
        for kind, record in self._records.items():
            by_reason.setdefault(
                (min(record.longest, record.limit or record.longest), record.why), []
            ).append(kind)
        for (longest, why), kinds in by_reason.items():
            if why:
                which = "" if len(kinds) == len(self._records) else f" {_named(kinds)}"
                beyond = f"not tested beyond {longest}" if longest else "not tested at real sizes"
                yield f"longer sequences{which} ({beyond}: {why})"
        if self._heads:
            yield "many heads (with H = {} the code raises {})".format(*self._heads)
        refused: dict[str, set[str]] = {}
        for (_, _, widths), why in self._widths.items():
            refused.setdefault(why, set()).add("/".join(map(str, dict.fromkeys(widths))))
        for why, names in list(refused.items())[:1]:
            names = names.union(*refused.values())
            yield f"the widths {', '.join(sorted(names, key=lambda n: (len(n), n)))} (the code raises {why})"

    def _why_not(self, case: LargeCase, record: _Record) -> str:
        length, work = length_of(case), self._work(case)
        if (record.limit is not None and length > record.limit) or self._width_key(case) in self._widths:
            return record.why or "the code refuses that width"
        grown, pairs = self._memory
        # After only a few pairs, what was measured is the framework starting up.
        memory = grown * self._pairs(case) / pairs if pairs > 1 << 18 else 0
        if memory > (_half_the_memory() if self.max_length else MEMORY) and memory > 2 * grown:
            return f"at {length} the code would need about {memory / 2**30:.0f} GB"
        if self.max_length:
            return ""
        if record.rate * work > CALL_SECONDS and record.last:  # that call may have been compiling
            (earlier, request), record.last = record.last, None
            if cost := self.subject.run(earlier, request).cost:
                record.rate = min(record.rate, cost.seconds / self._work(earlier))
        seconds = record.rate * work
        is_spare = record.spent > TOTAL_SECONDS and length < 1.5 * record.spent_up_to
        is_spare &= seconds > QUICK_SECONDS
        if seconds > CALL_SECONDS or is_spare:
            return f"at {length} a call would take about {seconds:.0f} s; --max-length overrules this"
        return ""

    def _count(self, case: LargeCase, request: Request, record: _Record, cost: CallCost) -> None:
        work, record.spent = self._work(case), record.spent + cost.seconds
        record.spent_up_to = max(record.spent_up_to, length_of(case))
        if length_of(case) > record.longest:
            record.longest, record.why = length_of(case), record.why if record.limit is not None else ""
        if work > record.work or cost.seconds < record.rate * work:
            record.work, record.rate, record.last = (
                max(work, record.work),
                cost.seconds / work,
                (case, request),
            )
        self._baseline = min(self._baseline or cost.memory_before, cost.memory_before)
        self._memory = (cost.memory_after - self._baseline, max(self._memory[1], self._pairs(case)))

    def _excuse(self, case: LargeCase, record: _Record, error: str) -> None:
        """Raises NotApplicable if the code refuses every input of this width or length, or so many heads."""
        length, signature = length_of(case), self.formula.signature
        error = error.splitlines()[0][:160].rstrip(".: ")
        heads = [axis for axis, role in signature.roles.items() if role == "heads"]
        few = {axis: 2 for axis in heads if case.sizes[axis] > FEW_HEADS and self.capabilities.is_free(axis)}
        if few and self._runs(case, few):
            self._heads = min(filter(None, (self._heads, (case.sizes["H"], error))))
            raise NotApplicable
        shorter = min(length, 2)
        if not self._runs(case, self._lengths(shorter)):
            widths = [axis for axis, role in signature.roles.items() if role == "width"]
            usual = (dict.fromkeys(widths, width) | self._lengths(shorter) for width in (64, _SMALL_WIDTH))
            if any(self._runs(case, sizes) for sizes in usual):
                self._widths[self._width_key(case)] = error
                raise NotApplicable
            return
        # A crash on a ragged length is a fault, and then the next power of two runs.
        if self.max_length or self._runs(case, self._lengths(1 << (length - 1).bit_length())):
            return
        runs, raises = shorter, length
        while raises - runs > 1:  # most limits are a power of two
            power = 1 << (raises - 1).bit_length() - 1
            middle = power if power > runs else runs + 1 if runs == power else (runs + raises) // 2
            runs, raises = (middle, raises) if self._runs(case, self._lengths(middle)) else (runs, middle)
        record.limit, record.why, record.refuses = runs, f"at {raises} the code raises {error}", True
        raise NotApplicable

    def _runs(self, case: LargeCase, changed: Mapping[str, int]) -> bool:
        assert case.recipe
        recipe = structs.replace(case.recipe, sizes={**case.recipe.sizes, **changed})
        other = build_large(self.formula, self.capabilities, recipe)
        try:
            return not self.subject.run(other if case.upstream else other.forward_only()).error
        except WorkerEnded:
            return False

    def _lengths(self, length: int) -> dict[str, int]:
        return {axis: length for axis in (QUERIES, SOURCE) if axis in self.formula.signature.roles}

    def _width_key(self, case: Case) -> tuple[str, bool, tuple[int, ...]]:
        roles = self.formula.signature.roles
        return case.dtype, bool(case.upstream), tuple(case.sizes[a] for a in roles if roles[a] == "width")

    def _pairs(self, case: Case) -> int:
        return prod(case.sizes[axis] for axis in self.formula.signature.largest)

    def _work(self, case: Case) -> float:
        """A kernel pads a few queries to a tile, and spends on a score what it does on some channels."""
        queries = case.sizes.get(QUERIES, case.sizes[SOURCE])
        return self._pairs(case) * max(1, 32 / queries) * (case.sizes["D"] + 64)


def length_of(case: Case) -> int:
    return max(case.sizes.get(axis, 0) for axis in (QUERIES, SOURCE))


def _named(kinds: list[tuple[str, bool]]) -> str:
    both = {dtype for dtype, backward in kinds if not backward}
    names = dict.fromkeys(dtype if dtype in both else f"{dtype} with gradients" for dtype, _ in kinds)
    return f"in {', '.join(names)}"


def _half_the_memory() -> int:
    if sys.platform == "win32":
        return MEMORY
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2
