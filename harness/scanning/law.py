"""What a law compares, and what it finds."""

from dataclasses import dataclass
from typing import Literal

from torch import Tensor

from harness.scanning.inputs.batch import Batch

Severity = Literal["failed", "crashed", "hazard"]


class NotApplicableError(Exception):
    """The law makes no claim about this model. The message says why."""


@dataclass(frozen=True, eq=False)
class Contrast:
    """Two inputs whose results must agree, token by token, as the second one's labels say."""

    reference: Batch
    other: Batch
    what: str  # the difference between them, as in "when token 3 is changed"
    optional: bool = False  # a right model may refuse it
    stream: int | None = None  # whose tokens a map of the fault has for its keys
    allowed: Tensor | None = None  # [queries or 1, keys]. By default, the links that the reference has


@dataclass(frozen=True, eq=False)
class Breach:
    """Where a module that got the same input gave another output, or raised."""

    module: str
    contrast: Contrast
    gap: float = 0.0  # relative to the size of the output
    row: int = 0
    token: int | None = None
    expected: Tensor | None = None
    got: Tensor | None = None
    error: Exception | None = None


@dataclass(frozen=True, eq=False)
class ScanFinding:
    """A broken law, and the modules that break it."""

    status: Severity
    modules: tuple[str, ...]  # paths in `named_modules`
    message: str
    pitfall: str = ""
    breach: Breach | None = None
    reach: tuple[Tensor, Tensor] | None = None  # which key reaches which query: expected, and got
    error: Exception | None = None
