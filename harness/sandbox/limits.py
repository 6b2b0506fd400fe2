"""What a worker may use."""

from typing import Annotated

import msgspec


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Each limit holds for one request: an import, a call or a test."""

    seconds: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 5.0
    memory_mb: Annotated[int, msgspec.Meta(ge=32, le=1_000_000)] = 400
    output_mb: Annotated[float, msgspec.Meta(gt=0, le=1000)] = 16.0
