"""A right implementation of ours, as text, with how to call it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.calling.backends import FRAMEWORKS, PLAIN, Framework
from harness.calling.call_spec import CallSpec, capabilities_of
from harness.calling.parsing import read_binding
from harness.spec import Capabilities, Signature


@dataclass(frozen=True)
class Reference:
    """The source of an implementation. With mutants' edits made in it, it is still called the same way."""

    flavour: str  # its name in mutants and options: that of its framework, or one of its own for numpy
    source: str
    spec: CallSpec

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS.get(self.flavour, PLAIN)

    @cached_property
    def capabilities(self) -> Capabilities:
        return capabilities_of(self.spec, self.framework).with_window_alone()


def references_in(folder: Path, signature: Signature, spec: CallSpec | None = None) -> dict[str, Reference]:
    """Each file `on_FLAVOUR.py`, called by `spec` or else by the folder's binding.toml."""
    spec = spec or read_binding(folder / "binding.toml", signature)
    files = {p.name.partition(".")[0].removeprefix("on_"): p for p in sorted(folder.glob("on_*.py*"))}
    return {flavour: Reference(flavour, file.read_text("utf-8"), spec) for flavour, file in files.items()}
