"""Builds the autograder zip."""

import sys
from pathlib import Path

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined

from harness.grading.cohort.installation import library_versions
from harness.grading.cohort.settings import GradingSettings, mutant_files
from harness.grading.gradescope.wheel import own_wheel, zip_of

SETTINGS_FILE = "settings.json"


def autograder_zip(settings: GradingSettings) -> bytes:
    wheel_name, wheel = own_wheel()
    files = {wheel_name: wheel, "constraints.txt": _constraints().encode()}
    folders = {f"mutants/{number}": folder for number, folder in enumerate(settings.assignment.mutants, 1)}
    for name, folder in folders.items():
        files |= {
            f"{name}/{path.relative_to(folder).as_posix()}": path.read_bytes()
            for path in mutant_files(folder)
        }
    carried = tuple(name for name in folders if any(file.startswith(f"{name}/") for file in files))
    assignment = msgspec.structs.replace(settings.assignment, mutants=carried)
    packed = msgspec.structs.replace(settings, assignment=assignment)
    files[SETTINGS_FILE] = msgspec.json.format(msgspec.json.encode(packed))
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        undefined=StrictUndefined,
        keep_trailing_newline=True,
        trim_blocks=True,
    )
    for script in ("setup.sh", "run_autograder"):
        text = templates.get_template(f"{script}.jinja").render(
            wheel=wheel_name,
            python="{}.{}".format(*sys.version_info),
            needs_torch=assignment.flavour in (None, "torch"),
        )
        files[script] = text.encode()
    return zip_of(files)


def read_settings(source: Path) -> GradingSettings:
    """Of an unpacked zip."""
    settings = msgspec.json.decode((source / SETTINGS_FILE).read_bytes(), type=GradingSettings)
    folders = tuple(str(source.resolve() / folder) for folder in settings.assignment.mutants)
    return msgspec.structs.replace(
        settings, assignment=msgspec.structs.replace(settings.assignment, mutants=folders)
    )


def _constraints() -> str:
    """The versions that the instructor tried the assignment with."""
    return "".join(f"{name}=={version.partition('+')[0]}\n" for name, version in library_versions().items())
