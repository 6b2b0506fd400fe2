"""A scan's finding as a file. This is a stored format: add keys, with defaults, and never change one."""

from pathlib import Path
from typing import Annotated, Self

import msgspec

from harness.base.saving import located

FORMAT = 1
KIND = "scan"
_Size = Annotated[int, msgspec.Meta(ge=1, le=2**20)]


class ScanCounterexample(msgspec.Struct):
    """The check and the sizes that show a finding. Its values are drawn again, the same each time."""

    format: int
    kind: str
    check: str
    modules: list[str]
    message: str
    target: str  # a path in it is relative to this file. Empty for a model that was passed in Python
    rows: _Size
    lengths: list[_Size]
    weights: bool | None = None  # of a folder: whether they were loaded

    def located_in(self, folder: Path) -> Self:
        """With an absolute path, if it was saved in `folder`."""
        return msgspec.structs.replace(self, target=located(self.target, folder))

    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self), indent=1).decode() + "\n"
