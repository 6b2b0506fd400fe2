"""The messages between the judge and a worker: a JSON header and raw arrays. Nothing is unpickled."""

from __future__ import annotations

import json
import struct
from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from numpy.typing import NDArray

Header: TypeAlias = dict[str, Any]
Arrays: TypeAlias = "Mapping[str, NDArray[Any]]"
Message: TypeAlias = "tuple[Header, dict[str, NDArray[Any]]]"

NO_ARRAYS: Arrays = MappingProxyType({})
PREFIX = struct.Struct("<4sIQ")  # the mark, then the sizes of the header and of the arrays
MARK = b"\xa7hw1"
MAX_HEADER_MB = 2
MAX_ARRAYS_MB = 64
ALIGNMENT = 16
NUMERIC = frozenset(
    order + code
    for order in "<>|"
    for code in ("b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "f16", "c8", "c16")
)
_to_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
GARBLED = "wrote into the connection to the grader"


class MalformedMessage(Exception):
    """What arrived is not a message. The text completes the sentence "The code ..."."""


def encode(header: Header, arrays: Arrays) -> bytes:
    chunks: list[bytes] = []
    layout, size = [], 0
    for name, array in arrays.items():
        dtype = array.dtype.str
        if dtype not in NUMERIC:
            raise TypeError(f"array {name!r} has dtype {array.dtype}, which is not numeric")
        layout.append((name, dtype, array.shape, size))
        raw = array.tobytes()
        padding = -len(raw) % ALIGNMENT
        chunks += (raw, bytes(padding))
        size += len(raw) + padding
    text = _to_json((header, layout)).encode()
    text += b" " * (-len(text) % ALIGNMENT)
    return b"".join((PREFIX.pack(MARK, len(text), size), text, *chunks))


def reply_size(start: bytearray) -> int | None:
    """The size of the untrusted message that begins with `start`, or None until that is known."""
    if not MARK.startswith(start[: len(MARK)]):
        raise MalformedMessage(GARBLED)
    if len(start) < PREFIX.size:
        return None
    _, header_size, arrays_size = PREFIX.unpack_from(start)
    if header_size > MAX_HEADER_MB << 20:
        raise MalformedMessage(f"returned more than {MAX_HEADER_MB} MB of text")
    if arrays_size > MAX_ARRAYS_MB << 20:
        raise MalformedMessage(f"returned more than {MAX_ARRAYS_MB} MB of arrays")
    return int(PREFIX.size + header_size + arrays_size)


def decode(message: bytearray) -> Message:
    """The arrays are writable views of `message`."""
    import numpy as np

    start = PREFIX.size + PREFIX.unpack_from(message)[1]
    arrays: dict[str, NDArray[Any]] = {}
    try:
        header, layout = json.loads(message[PREFIX.size : start].decode())
        end = 0
        for name, dtype, shape, offset in layout:
            # Overlapping arrays would let a small message pose as a huge one.
            if dtype not in NUMERIC or type(name) is not str or offset < end or min(shape, default=0) < 0:
                raise MalformedMessage(GARBLED)
            arrays[name] = array = np.ndarray(shape, dtype, message, start + offset)
            end = offset + array.nbytes
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise MalformedMessage(GARBLED) from error
    if type(header) is not dict:
        raise MalformedMessage(GARBLED)
    return header, arrays


def decode_reply(message: bytearray) -> Message:
    """Decodes an untrusted message, so that all its text can be saved and printed."""
    header, arrays = decode(message)
    try:
        return encodable(header), arrays
    except RecursionError:
        raise MalformedMessage(GARBLED) from None


def encodable(value: Any) -> Any:
    """JSON's values, with each lone surrogate spelt out."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {encodable(key): encodable(item) for key, item in value.items()}
    return [encodable(item) for item in value] if isinstance(value, list) else value
