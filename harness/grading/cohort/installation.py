"""The files of this installation, wherever a wheel or an editable install keeps them."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path, PurePosixPath

DISTRIBUTION = "attention-harness"
# In a checkout these are folders beside `harness`, which may or may not have links to them.
_MAPPED = ("impls", "mutants", "properties", "spec")


def package_files() -> Iterator[tuple[PurePosixPath, Path]]:
    """Each file's name in a wheel, and where it is now."""
    for package in ("harness", *(f"harness.{name}" for name in _MAPPED)):
        spec = find_spec(package)
        assert spec is not None and spec.origin is not None
        folder = Path(spec.origin).parent
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            is_mapped = package == "harness" and parts[0] in _MAPPED
            is_made_by_tools = any(part == "__pycache__" or part.startswith(".") for part in parts)
            if path.is_file() and not is_mapped and not is_made_by_tools:
                yield PurePosixPath(*package.split("."), *parts), path


def library_versions() -> dict[str, str]:
    """Of the installed libraries that a grade depends on."""
    versions = {}
    for name in ("hypothesis", "numpy", "pytest", "torch"):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
