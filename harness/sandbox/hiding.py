"""Keeps private files from workers, even where Python's search path leads to them."""

import sys
from collections.abc import Iterable
from pathlib import Path


def with_copies(paths: Iterable[Path]) -> list[str]:
    """Also where Python and git keep the same text."""
    found = [path.resolve() for path in paths]
    found += [path.parent / "__pycache__" for path in found if path.suffix == ".py"]
    found += [git for path in found for above in path.parents if (git := above / ".git").exists()]
    return list(dict.fromkeys(map(str, found)))


def is_hidden(folder: Path, hidden: Iterable[str]) -> bool:
    """This Python's own libraries are not, though its environment may lie in a hidden folder."""
    prefixes = [Path(prefix).resolve() for prefix in (sys.prefix, sys.base_prefix)]
    return any(
        folder.is_relative_to(path)
        and not any(folder.is_relative_to(prefix) and prefix.is_relative_to(path) for prefix in prefixes)
        for path in hidden
    )
