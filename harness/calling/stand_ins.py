"""Runs parts of a solution from memory, apart from the submission's modules of the same names."""

import builtins
import sys
from collections.abc import Mapping, Sequence
from importlib.util import resolve_name
from types import ModuleType
from typing import Any

from harness.calling.backends import BUNDLED

LOOKUP = "__stand_in__"  # a builtin that gives one of these modules, by its name


class StandInModules:
    """`sources` are by dotted path from the solution's top. A package's ends in `.__init__`."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self._sources = {name.removesuffix(".__init__"): (name, text) for name, text in sources.items()}
        for parts in (name.split(".") for name in sources if BUNDLED.keys().isdisjoint(name.split("."))):
            for package in (".".join(parts[:end]) for end in range(1, len(parts))):
                self._sources.setdefault(package, (f"{package}.__init__", ""))
        self._made: dict[str, ModuleType] = {}

    def install(self) -> None:
        setattr(builtins, LOOKUP, self._module)

    def _module(self, name: str) -> ModuleType:
        if name not in self._made:
            path, text = self._sources[name]
            # Dataclasses look their module up by its name.
            module = self._made[name] = sys.modules[f"{LOOKUP}.{name}"] = ModuleType(f"{LOOKUP}.{name}")
            module.__package__ = f"{LOOKUP}.{path}".rpartition(".")[0]
            vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
            vars(module)["__getattr__"] = lambda inner: self._inside(name, inner)
            exec(compile(text, "<stand-in>", "exec", dont_inherit=True), vars(module))
        return self._made[name]

    def _inside(self, package: str, name: str) -> ModuleType:
        if (whole := f"{package}.{name}".lstrip(".")) not in self._sources:
            raise AttributeError(name)
        return self._module(whole)

    def _import(
        self, name: str, scope: Any = None, _: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> ModuleType:
        if level:
            parts = resolve_name("." * level + name, scope["__package__"]).split(".")[1:]
            name = ".".join(parts[next((at for at, part in enumerate(parts) if part in BUNDLED), 0) :])
        if not name:  # `from . import x`, at the top
            self._sources.setdefault("", ("__init__", ""))
            return self._module("")
        # The solution's import root may be any of its folders, such as src/.
        found = min((own for own in self._sources if f".{own}".endswith(f".{name}")), key=len, default=None)
        if found is None or (not level and name.partition(".")[0] in sys.stdlib_module_names):
            return builtins.__import__(name, fromlist=fromlist)
        return self._module(found if fromlist else found.rsplit(".", name.count("."))[0])
