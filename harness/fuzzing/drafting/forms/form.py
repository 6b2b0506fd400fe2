"""One of the usual ways to call a family's code."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from harness.spec import Scalar

Options = Mapping[str, tuple[Scalar, ...]]
CAUSAL: Options = {"causal": (False, True), "align": ("top_left", "bottom_right")}


@dataclass(frozen=True, eq=False)
class Form:
    """One way to call a family's code. Entries are written as in a binding."""

    family: str
    arrays: tuple[str, ...]  # all are passed, most often in this order
    results: tuple[str, ...]  # any may be returned; of two with one shape, the likelier comes first
    evidence: str  # a pattern that the text of such code has
    numbers: tuple[str, ...] = ()  # the sizes that it may be told
    extras: tuple[str, ...] = ()  # further arrays that it may take
    masks: tuple[str, ...] = ()  # the axes that a mask may have, the likeliest first
    sizes: Mapping[str, int | str] = field(default_factory=dict)
    built_from: tuple[str, ...] = ()  # widths that the constructor sets, by an argument or by a tie
    layers: tuple[str, ...] = ()  # the weights that the module holds
    settled: Options = field(default_factory=dict)  # options that it may have fixed
    rarity: float = 0.0
    doubt: str = ""  # why code of this form may just be wrong

    @property
    def options(self) -> dict[str, Scalar]:
        """Those that are set from the start, since they decide what else a binding may say."""
        return {
            name: values[0] for name, values in self.settled.items() if name in ("rope", "score", "padding")
        }

    @property
    def is_attention(self) -> bool:
        """And not one of the small things that attention is made of."""
        return any(entry.startswith(("context:", "rotated:")) for entry in self.results)


SOFTMAX = r"softmax|exp\b|scaled_dot_product|Attention\("
TURNS = r"\b(cos|sin|polar|cis|1j)\b"
