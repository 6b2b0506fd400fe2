"""This installation: its name, its version, and where its files are."""

import os
from importlib.util import find_spec
from pathlib import Path

DISTRIBUTION = "attention-harness"
VERSION = "0.1.0"
EXTRAS = ("torch",)  # libraries that `pip install ".[NAME]"` adds
CACHE_VARIABLE = "HARNESS_CACHE_DIR"


def package_folders() -> dict[str, Path]:
    """By package. In a checkout these lie side by side; in an installed wheel, the first holds the rest."""
    names = ("harness", "harness.impls", "harness.mutants", "harness.properties", "harness.spec")
    return {name: Path(str(spec.origin)).resolve().parent for name in names if (spec := find_spec(name))}


def cache_folder() -> Path:
    if not (folder := os.environ.get(CACHE_VARIABLE)):
        from platformdirs import user_cache_dir

        folder = user_cache_dir("attention-harness")
    return Path(folder)
