"""Who handed a submission in, and how Gradescope's export records that."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass

from harness.base.errors import UsageError
from harness.grading.intake.archives import ArchiveMember, readable

METADATA_FILE = "submission_metadata.yml"
_FIELDS = {":name": "name", ":sid": "sid", ":email": "email"}


@dataclass(frozen=True)
class Submitter:
    """A student, as the platform names them."""

    name: str = ""
    platform_id: str = ""  # Canvas's user id, or Moodle's participant id
    sid: str = ""
    email: str = ""


def gradescope_submitters(metadata: ArchiveMember) -> dict[str, list[Submitter]]:
    """Each submission's folder name, with the members of its group."""
    groups: dict[str, dict[str | int, dict[str, str]]] = {}
    for path, value in _scalars(metadata):
        group = groups.setdefault(str(path[0]), {})
        if len(path) == 4 and path[1] == ":submitters" and path[3] in _FIELDS:
            group.setdefault(path[2], {})[_FIELDS[str(path[3])]] = value
    return {folder: [Submitter(**fields) for fields in group.values()] for folder, group in groups.items()}


def _scalars(metadata: ArchiveMember) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Streams values as text with their paths: the file holds every result ever, and ids keep their zeros."""
    import yaml

    path: list[str | int | None] = []  # a list's index, a mapping's key, or None while a key is awaited
    try:
        with readable(metadata.name), metadata.open() as stream:
            for event in yaml.parse(stream, getattr(yaml, "CBaseLoader", yaml.BaseLoader)):
                if isinstance(event, yaml.CollectionStartEvent):
                    path.append(0 if isinstance(event, yaml.SequenceStartEvent) else None)
                    continue
                if isinstance(event, yaml.CollectionEndEvent):
                    path.pop()
                elif not isinstance(event, yaml.NodeEvent) or not path:
                    continue
                elif path[-1] is None:
                    path[-1] = getattr(event, "value", "")
                    continue
                elif isinstance(event, yaml.ScalarEvent):
                    value = event.value
                    if (event.tag or "").endswith("binary"):  # how Ruby writes some accented names
                        value = base64.b64decode(value).decode(errors="replace")
                    is_null = not event.style and value in ("~", "null")
                    yield tuple(step for step in path if step is not None), "" if is_null else value
                if path:
                    path[-1] = path[-1] + 1 if isinstance(path[-1], int) else None
    except yaml.YAMLError as error:
        raise UsageError(
            f"{METADATA_FILE} is damaged ({' '.join(str(error).split())}). "
            "Export it again, or remove it to grade without names."
        ) from error
