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
from harness.calling.backends import FRAMEWORKS, frameworks_among
from harness.grading.assignment import Assignment
from harness.grading.dependencies import library_versions, package_files
from harness.grading.gradescope.carrying import carried, unpacked
from harness.grading.intake.imports import imports_of
from harness.grading.intake.layout import WITH_REFERENCES
from harness.grading.settings import GradingSettings

SETTINGS_FILE = "settings.json"
_TIME_USED = 0.9  # of Gradescope's timeout; the rest is for starting and stopping


def autograder_zip(settings: GradingSettings, minutes: float) -> bytes:
    """`minutes` is the timeout that is set in Gradescope."""
    files = {f"lib/{name}": path.read_bytes() for name, path in package_files()}
    imported = _imported_by(settings.assignment)
    frameworks = _frameworks(settings.assignment, imported)
    requirements = [*_requirements(), *_framework_packages(frameworks), *_other_packages(imported)]
    files["requirements.txt"] = "\n".join([*requirements, ""]).encode()
    # The versions that the instructor tried the assignment with.
    pins = (f"{name}=={version.partition('+')[0]}\n" for name, version in library_versions().items())
    files["constraints.txt"] = "".join(pins).encode()
    assignment, own_files = carried(settings.assignment)
    files |= own_files
    files[SETTINGS_FILE] = msgspec.json.format(msgspec.json.encode(replace(settings, assignment=assignment)))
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
            frameworks=frameworks,
        )
        files[script] = text.encode()
    return _zip_of(files)


def read_settings(source: Path) -> GradingSettings:
    """Of an unpacked zip."""
    settings = msgspec.json.decode((source / SETTINGS_FILE).read_bytes(), type=GradingSettings)
    return replace(settings, assignment=unpacked(settings.assignment, source))


def _imported_by(assignment: Assignment) -> set[str]:
    """The top-level packages that the course's own code imports."""
    folder = assignment.folder
    files = {**folder.parts[0].supplied, **(folder.solution.files if folder.solution else {})}
    texts = (data.decode() for path, data in files.items() if path.suffix == ".py")
    own = {name.removesuffix(".py") for path in files for name in path.parts}
    return {found.top for text in texts for found in imports_of(text)} - own


def _frameworks(assignment: Assignment, imported: set[str]) -> set[str]:
    """All that have references, where a submission may use any."""
    flavours = [assignment.flavour_of(part) for part in assignment.folder.parts]
    free = WITH_REFERENCES if None in flavours else ()
    return set(frameworks_among({*filter(None, flavours), *imported, *free}))


def _framework_packages(frameworks: set[str]) -> list[str]:
    """setup.sh itself sees to those that have references."""
    others = (FRAMEWORKS[name] for name in frameworks.difference(WITH_REFERENCES))
    return sorted({name for each in others for name in (*each.packages, *each.installed_with)})


def _other_packages(imported: set[str]) -> list[str]:
    """Those of them that are installed here from an index, in the same versions."""
    wanted = imported - {*FRAMEWORKS, *sys.stdlib_module_names, "harness"}
    homes = metadata.packages_distributions() if wanted else {}
    found = (metadata.distribution(name) for top in sorted(wanted) for name in homes.get(top, ()))
    return [
        f"{each.name}=={each.version.partition('+')[0]}"
        for each in found
        if not each.read_text("direct_url.json")
    ]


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
