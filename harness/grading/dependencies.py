"""What a grade depends on, besides the assignment: our own files, and some libraries."""

from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path, PurePosixPath

from harness.base.installation import package_folders
from harness.calling.backends import BUNDLED, FRAMEWORKS


def package_files() -> Iterator[tuple[PurePosixPath, Path]]:
    """Each file's name in a wheel, and where it is now."""
    folders = package_folders()
    for package, folder in folders.items():
        for path in sorted(folder.rglob("*")):
            parts = path.relative_to(folder).parts
            is_made_by_tools = any(part == "__pycache__" or part.startswith(".") for part in parts)
            if path.is_file() and f"{package}.{parts[0]}" not in folders and not is_made_by_tools:
                yield PurePosixPath(*package.split("."), *parts), path


def library_versions() -> dict[str, str]:
    """Of the installed libraries that a grade depends on."""
    versions = {}
    packages = (name for each in FRAMEWORKS.values() for name in each.packages if name not in BUNDLED)
    for name in ("hypothesis", "pytest", *packages):
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
