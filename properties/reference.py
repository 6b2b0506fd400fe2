"""A right implementation of ours, as text, with how to call it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from harness.calling.backends import FRAMEWORKS, PLAIN, Framework
from harness.calling.call_spec import CallSpec, capabilities_of
from harness.calling.parsing import read_binding
from harness.spec import Capabilities, Signature

_SIBLING_IMPORT = re.compile(r"^from \.(?:\.(\w+)\.)?(\w+) import (?:\([^)]*\)|.*)\n", re.MULTILINE)


@dataclass(frozen=True)
class Reference:
    """The source of an implementation. With mutants' edits made in it, it is still called the same way."""

    flavour: str  # its name in mutants and options: that of its framework, or one of its own for numpy
    source: str
    spec: CallSpec
    variants: tuple[str, ...] = ()  # those that are on in the cases drawn for it. It can be given any

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS.get(self.flavour, PLAIN)

    def with_variants(self, variants: Iterable[str]) -> Self:
        return replace(self, variants=tuple(variants))

    @cached_property
    def capabilities(self) -> Capabilities:
        return capabilities_of(self.spec, self.framework).with_window_alone().with_only(self.variants)


def references_in(
    folder: Path, signature: Signature, spec: CallSpec | None = None, prefix: str = ""
) -> dict[str, Reference]:
    """Each file `on_FLAVOUR.py` after the prefix, called by `spec` or else by the folder's binding.toml."""
    spec = spec or read_binding(folder / "binding.toml", signature)
    start = f"{prefix}on_"
    files = {p.name.partition(".")[0].removeprefix(start): p for p in sorted(folder.glob(f"{start}*.py*"))}
    return {flavour: Reference(flavour, as_one_text(file), spec) for flavour, file in files.items()}


def as_one_text(file: Path) -> str:
    """Each file that it imports from its own or a sibling folder stands in place of the first import."""
    included: set[Path] = set()

    def text_of(path: Path) -> str:
        if path in included:
            return ""
        included.add(path)

        def imported(found: re.Match[str]) -> str:
            return text_of((path.parents[1] / found[1] if found[1] else path.parent) / f"{found[2]}.py")

        return _SIBLING_IMPORT.sub(imported, path.read_text("utf-8"))

    return text_of(file)
