"""The oracle's answers, remembered, and for a frozen corpus kept on disk."""

import contextlib
import hashlib
import json
import os
import zlib
from pathlib import Path

import numpy as np

from harness.properties.theory import Theory
from harness.spec.ball import Ball
from harness.spec.case import Case
from harness.spec.precision import Array, Precision

_Place = tuple[str, list[int], int]  # name, shape, offset


class OracleCache:
    """Answers are filed under a hash of the case, so a stale file can be useless but never wrong."""

    def __init__(self, theory: Theory, file: Path | None = None) -> None:
        self._theory = theory
        self._file = file
        self._index: dict[str, list[_Place]] = {}
        self._numbers: Array = np.empty(0)
        self._fresh: dict[str, dict[str, Ball]] = {}
        self.keeping = False  # whether new answers are worth saving
        if file:
            self._read(file)

    def __call__(self, case: Case, precision: Precision) -> dict[str, Ball]:
        key = _digest(case, precision)
        if key in self._index:
            return {name: self._stored(shape, at, precision) for name, shape, at in self._index[key]}
        if key not in self._fresh:
            if not self.keeping and len(self._fresh) > 8:
                self._fresh.clear()
            with np.errstate(all="ignore"):
                self._fresh[key] = self._theory.oracle(case, precision)
        return self._fresh[key]

    def save(self) -> None:
        """Add the new answers to the file, if it can be written."""
        fresh, self._fresh, self.keeping = self._fresh, {}, False
        if not self._file or not fresh:
            return
        parts, at = [self._numbers], len(self._numbers)
        for key, balls in fresh.items():
            self._index[key] = []
            for name, ball in balls.items():
                self._index[key].append((name, list(ball.value.shape), at))
                parts += [ball.value.ravel(), np.broadcast_to(ball.radius, ball.value.shape).ravel()]
                at += 2 * ball.value.size
        self._numbers = np.concatenate(parts)
        index = json.dumps(self._index).encode()
        checksum = zlib.crc32(self._numbers.data, zlib.crc32(index))
        partial = self._file.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with partial.open("wb") as file:
                file.writelines([b"%d\n" % checksum, index, b"\n", self._numbers.data])
            partial.replace(self._file)

    def _read(self, file: Path) -> None:
        with contextlib.suppress(OSError, ValueError), file.open("rb") as stream:
            checksum, index, numbers = int(stream.readline()), stream.readline()[:-1], stream.read()
            if zlib.crc32(numbers, zlib.crc32(index)) == checksum:
                self._index, self._numbers = json.loads(index), np.frombuffer(numbers)

    def _stored(self, shape: list[int], at: int, precision: Precision) -> Ball:
        pair = np.ndarray((2, *shape), np.float64, self._numbers, at * 8)
        return Ball(pair[0], pair[1], precision)


def _digest(case: Case, precision: Precision) -> str:
    digest = hashlib.sha1(repr((precision.unit, precision.storage, case.sizes, case.options)).encode())
    for name, array in case.arrays.items():
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
