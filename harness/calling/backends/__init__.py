"""The frameworks that code may be written in. Each is a file here, and a row of `FRAMEWORKS`."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harness.impls import STANDIN

_WIDE = ("float32", "float64")


@dataclass(frozen=True)
class Framework:
    """What the judge knows of an array library, without importing it."""

    name: str  # as it is imported
    dtypes: tuple[str, ...] = _WIDE  # tried by default
    further_dtypes: tuple[str, ...] = ("float16",)  # tried on request
    autograd: bool = True
    has_devices: bool = False
    has_shared_generator: bool = False  # that all its random functions draw from
    optional: bool = False  # it may be absent and is slow to import, so only code that uses it does
    bundled: Path | None = None  # holds our own version, which supplies what the code does not bring
    slow_parts: tuple[tuple[str, str], ...] = ()  # modules that it imports late, and text that calls for them

    @property
    def backend(self) -> str:
        """The module whose `BACKEND` drives it."""
        return f"{__name__}.{self.name}_backend"

    @property
    def installed(self) -> bool:
        return not self.optional or find_spec(self.name) is not None


# Code that imports several is taken to use the first.
FRAMEWORKS = {
    framework.name: framework
    for framework in (
        Framework(
            "torch",
            (*_WIDE, "float16", "bfloat16"),
            (),
            has_devices=True,
            has_shared_generator=True,
            optional=True,
            slow_parts=(("torch._dynamo", r"_dynamo|_inductor|set_stance|\boptim\b"),),
        ),
        Framework("tinyllm", bundled=STANDIN),
        Framework("numpy", autograd=False),
    )
}
PLAIN = FRAMEWORKS["numpy"]  # of code that imports none
BUNDLED = {name: framework.bundled for name, framework in FRAMEWORKS.items() if framework.bundled}

if TYPE_CHECKING:
    FrameworkName = str
else:
    FrameworkName = Literal[tuple(FRAMEWORKS)]
