"""One way in which a layer's formula is not what it should be."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Deviation:
    """A failure, or else a hazard. A layer has at most one for each trait."""

    trait: str
    failed: bool
    message: str
    pitfall: str = ""  # the id of a mutant
    reach: tuple[Tensor, Tensor] | None = None  # which keys each query should read, and does
