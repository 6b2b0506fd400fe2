"""The frameworks that code may be written in. Each is a file here, and a row of `FRAMEWORKS`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from harness.calling.backends.keras_engine import choose_engine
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
    compiles: bool = False  # each operation, for each new shape
    has_shared_generator: bool = False  # that all its random functions draw from
    optional: bool = False  # it may be absent and is slow to import, so only code that uses it does
    bundled: Path | None = None  # holds our own version, which supplies what the code does not bring
    slow_parts: tuple[tuple[str, str], ...] = ()  # modules that it imports late, and text that calls for them
    built_on_it: tuple[str, ...] = ()  # libraries whose import says that code uses it
    installed_with: tuple[str, ...] = ()  # what an autograder needs beside it
    before_import: Callable[[], None] = lambda: None

    @property
    def backend(self) -> str:
        """The module whose `BACKEND` drives it."""
        return f"{__name__}.{self.name}_backend"

    @property
    def packages(self) -> tuple[str, ...]:
        return self.name, *self.built_on_it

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
        Framework(
            "keras",
            (*_WIDE, "bfloat16"),
            has_devices=True,
            compiles=True,
            has_shared_generator=True,
            optional=True,
            installed_with=("jax",),
            before_import=choose_engine,
        ),
        Framework(
            "jax",
            (*_WIDE, "bfloat16"),
            has_devices=True,
            compiles=True,
            optional=True,
            slow_parts=(("flax", r"\bflax\b"), ("flax.nnx", r"\bnnx\b"), ("optax", r"\boptax\b")),
            built_on_it=("flax",),
        ),
        Framework("numpy", autograd=False),
    )
}
PLAIN = FRAMEWORKS["numpy"]  # of code that imports none
BUNDLED = {name: framework.bundled for name, framework in FRAMEWORKS.items() if framework.bundled}


def frameworks_among(packages: Collection[str]) -> list[str]:
    """Those that code uses if it imports these top-level packages, the likeliest first."""
    return [name for name, each in FRAMEWORKS.items() if any(top in packages for top in each.packages)]


if TYPE_CHECKING:
    FrameworkName = str
else:
    FrameworkName = Literal[tuple(FRAMEWORKS)]
