"""Time limits for code that may compile, at its first call and again at each new shape."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple, Self

from harness.calling.messages import Run
from harness.spec import Array

FIRST_CALL = 15  # times the limit of a later call
LEAST_FOR_IMPORT = 60.0
SLOW = 0.2  # seconds, for a first call to count as compiling
QUIET = 10.0  # seconds between two notices of one call
_MOST_REPEATS = 6


class CallKind(NamedTuple):
    """All that a compiler may specialise on."""

    sizes: str
    dtype: str
    rest: str

    @classmethod
    def of(cls, run: Run, arrays: Mapping[str, Array]) -> Self:
        sizes = ", ".join(f"{axis}={size}" for axis, size in run.sizes.items())
        return cls(
            sizes, run.dtype, repr((run.key, run.request, run.options, [a.shape for a in arrays.values()]))
        )


@dataclass
class CallTimer:
    """Gives each call its limit, and learns from the times whether the code compiles for each shape."""

    seconds: float  # for a call like one that this process has answered
    notify: Callable[[str], None] = lambda _: None
    compilations: int = 0  # first calls that were slow, in code that is known to compile
    sizes_tried: set[str] = field(default_factory=set)
    _first: dict[CallKind, float] = field(
        default_factory=dict
    )  # what each kind of call took, in this process
    _recent: deque[bool] = field(default_factory=lambda: deque(maxlen=8))  # whether new sizes were slow
    _sped_up: set[CallKind] = field(default_factory=set)  # calls that were far quicker the second time
    _repeats: int = 0
    _slowest: float = 0.0
    _has_hung: bool = False
    _noticed: float = 0.0

    @property
    def recompiles(self) -> bool:
        """It stops being true of a compiler that has turned to dynamic shapes."""
        return len(self._sped_up) > 1 and sum(self._recent) >= 3

    def limit(self, kind: CallKind | None) -> float:
        """Without a kind, that of an import, which may compile too."""
        if kind in self._first:
            return self.seconds
        # Only the first hang is waited out in full.
        first = max(self.seconds, 2 * self._slowest) if self._has_hung else self.seconds * FIRST_CALL
        return first if kind else max(first, LEAST_FOR_IMPORT)

    def waiting(self, kind: CallKind | None, limit: float, seconds: float) -> None:
        if seconds < QUIET or monotonic() < self._noticed + QUIET:
            return
        self._noticed, what = monotonic(), "the import"
        if kind:
            which = "a call" if kind in self._first else "a first call, which may be compiling,"
            what = f"{which} with {kind.sizes} in {kind.dtype}"
        self.notify(f"waiting for {what}: {seconds:.0f} s of at most {limit:g}")

    def record(self, kind: CallKind, seconds: float) -> None:
        if kind in self._first:
            if self._first[kind] >= max(SLOW, 5 * seconds):
                self._sped_up.add(kind)
            return
        self._first[kind], self._slowest = seconds, max(self._slowest, seconds)
        if kind.sizes not in self.sizes_tried:
            self.sizes_tried.add(kind.sizes)
            self._recent.append(seconds >= SLOW)
        self.compilations += seconds >= SLOW and self.recompiles

    def wants_repeat(self, kind: CallKind) -> bool:
        """Only a second call tells compiling from code that is always slow."""
        in_doubt = len(self._sped_up) < 2 and self._repeats < _MOST_REPEATS
        wanted = in_doubt and self._first.get(kind, 0) >= SLOW and kind not in self._sped_up
        self._repeats += wanted
        return wanted

    def process_ended(self, hung: bool = False) -> None:
        """A new process compiles again."""
        self._has_hung |= hung
        self._first.clear()
