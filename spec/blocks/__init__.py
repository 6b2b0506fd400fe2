"""One file for each feature of attention: a mask, a score function, a way to normalise."""

import pkgutil
from importlib import import_module

from harness.spec.block import Block


def shared_blocks() -> list[Block]:
    """Each file here that sets `SHARED`. Every dot-product family has these, so a new one edits no list."""
    modules = [import_module(f"{__name__}.{each.name}") for each in pkgutil.iter_modules(__path__)]
    return [module.SHARED for module in modules if hasattr(module, "SHARED")]
