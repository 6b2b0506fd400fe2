"""Builds the autograder zip."""

import io
import sys
import zipfile
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.base.installation import DISTRIBUTION
from harness.calling.backends import FRAMEWORKS
from harness.grading.dependencies import library_versions, package_files
from harness.grading.settings import GradingSettings
from harness.mutants.catalogue import mutant_files

SETTINGS_FILE = "settings.json"
_GIVEN = "given"  # holds the files that the assignment gives to tests
_TIME_USED = 0.9  # of Gradescope's timeout; the rest is for starting and stopping


def autograder_zip(settings: GradingSettings, minutes: float) -> bytes:
    """`minutes` is the timeout that is set in Gradescope."""
    files = {f"lib/{name}": path.read_bytes() for name, path in package_files()}
    files["requirements.txt"] = "\n".join([*_requirements(), ""]).encode()
    # The versions that the instructor tried the assignment with.
    pins = (f"{name}=={version.partition('+')[0]}\n" for name, version in library_versions().items())
    files["constraints.txt"] = "".join(pins).encode()
    folders = {f"mutants/{number}": folder for number, folder in enumerate(settings.assignment.mutants, 1)}
    for name, folder in folders.items():
        files |= {f"{name}/{p.relative_to(folder).as_posix()}": p.read_bytes() for p in mutant_files(folder)}
    carried = [name for name, folder in folders.items() if mutant_files(folder)]
    tests = settings.assignment.tests
    files |= {f"{_GIVEN}/{name}": path.read_bytes() for name, path in tests.by_name().items()}
    given = [f"{_GIVEN}/{Path(name).name}" for name in tests.files]
    files[SETTINGS_FILE] = msgspec.json.format(msgspec.json.encode(_with_paths(settings, carried, given)))
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    for script in ("setup.sh", "run_autograder"):
        text = templates.get_template(f"{script}.jinja").render(
            python="{}.{}".format(*sys.version_info),
            seconds=f"{60 * minutes * _TIME_USED:g}",
            frameworks=[flavour] if (flavour := settings.assignment.flavour) else list(FRAMEWORKS),
        )
        files[script] = text.encode()
    return _zip_of(files)


def read_settings(source: Path) -> GradingSettings:
    """Of an unpacked zip."""
    settings = msgspec.json.decode((source / SETTINGS_FILE).read_bytes(), type=GradingSettings)
    paths = settings.assignment.mutants, settings.assignment.tests.files
    return _with_paths(settings, *([str(source.resolve() / each) for each in names] for names in paths))


def _with_paths(settings: GradingSettings, mutants: list[str], given: list[str]) -> GradingSettings:
    tests = replace(settings.assignment.tests, files=tuple(given))
    return replace(settings, assignment=replace(settings.assignment, mutants=tuple(mutants), tests=tests))


def _requirements() -> list[str]:
    try:
        return [each for each in metadata.requires(DISTRIBUTION) or () if "extra ==" not in each]
    except metadata.PackageNotFoundError:
        raise UsageError("The harness is not installed. Run `pip install .` in its folder first.") from None


def _zip_of(files: Mapping[str, bytes]) -> bytes:
    """The same files always give the same bytes. Scripts are executable."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            info = zipfile.ZipInfo(name)
            info.create_system = 3  # Unix, or the permissions are ignored
            info.external_attr = (0o100755 if data.startswith(b"#!") else 0o100644) << 16
            archive.writestr(info, data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
