"""Each module here assembles one family, as `FAMILY`. Adding a file adds a family."""

import pkgutil
from importlib import import_module

from harness.base.errors import UsageError, nearest
from harness.properties.family import Family

DEFAULT = "additive"


def family_names() -> list[str]:
    return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")


def load_family(name: str | None = None) -> Family:
    name = name or DEFAULT
    if name not in family_names():
        raise UsageError(f"There is no family `{name}`. {nearest(name, family_names())}")
    family: Family = import_module(f"{__name__}.{name}").FAMILY
    return family
