"""This installation: its name, its version, and where its files are."""

import os
from importlib.util import find_spec
from pathlib import Path

DISTRIBUTION = "attention-harness"
VERSION = "0.1.0"
# Libraries that are optional, each with the extra that adds it.
EXTRAS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "flax": "jax", "keras": "keras"}
LIBRARY_SETTINGS = ("KERAS_BACKEND",)  # variables that reach even a confined worker
CACHE_VARIABLE = "HARNESS_CACHE_DIR"


def how_to_install(missing: str) -> str:
    """For one of EXTRAS."""
    extra = EXTRAS[missing]
    return f'This needs {missing}, which is not installed. Install it with `pip install ".[{extra}]"`.'


def package_folders() -> dict[str, Path]:
    """By package. In a checkout these lie side by side; in an installed wheel, the first holds the rest."""
    names = ("harness", "harness.impls", "harness.mutants", "harness.properties", "harness.spec")
    return {name: Path(str(spec.origin)).resolve().parent for name in names if (spec := find_spec(name))}


def cache_folder() -> Path:
    if not (folder := os.environ.get(CACHE_VARIABLE)):
        from platformdirs import user_cache_dir

        folder = user_cache_dir("attention-harness")
    return Path(folder)
