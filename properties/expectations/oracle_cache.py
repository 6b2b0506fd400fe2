"""The oracle's answers, remembered, and for frozen cases kept on disk."""

import hashlib
import json
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary
from zipfile import BadZipFile

import numpy as np

from harness.base.saving import replacing
from harness.spec import Array, Case, Gradient, Precision
from harness.spec.ball import Ball
from harness.spec.formula import Balls, Formula

_Place = tuple[str, bool, list[int], int]  # name, whether it is a gradient, shape, offset


class OracleCache:
    """Calls a formula's oracle once for each case. Answers are filed under a hash of the case."""

    def __init__(self, formula: Formula, file: Path | None = None) -> None:
        self.formula = formula
        self.keeping = False  # whether new answers are worth saving
        self._file = file
        # Thousands of small arrays are stored as one, since each member of an archive is slow to open.
        self._index: dict[str, list[_Place]] = {}
        self._numbers: Array = np.empty(0)
        self._fresh: dict[str, Balls] = {}
        self._by_case: WeakKeyDictionary[Case, dict[Precision, Balls]] = WeakKeyDictionary()  # spares a hash
        if file:
            with suppress(OSError, ValueError, EOFError, KeyError, BadZipFile), np.load(file) as stored:
                self._index, self._numbers = json.loads(stored["index"].tobytes()), stored["numbers"]
                self._numbers.flags.writeable = False

    def __call__(self, case: Case, precision: Precision) -> Balls:
        if precision not in (known := self._by_case.setdefault(case, {})):
            known[precision] = self._by_content(case, precision)
        return known[precision]

    def _by_content(self, case: Case, precision: Precision) -> Balls:
        digest = _digest(case, precision)
        if digest in self._index:
            return {
                Gradient(name) if is_gradient else name: self._stored(shape, at, precision)
                for name, is_gradient, shape, at in self._index[digest]
            }
        if digest not in self._fresh:
            if not self.keeping and len(self._fresh) > 8:
                self._fresh.clear()
            with np.errstate(all="ignore"):
                self._fresh[digest] = self.formula.oracle(case, precision)
        return self._fresh[digest]

    def save(self) -> None:
        """Add the new answers to the file, if it can be written."""
        fresh, self._fresh, self.keeping = self._fresh, {}, False
        if not self._file or not fresh:
            return
        parts, at = [self._numbers], len(self._numbers)
        for digest, balls in fresh.items():
            self._index[digest] = []
            for key, ball in balls.items():
                name = key.of if isinstance(key, Gradient) else key
                self._index[digest].append((name, name != key, list(ball.value.shape), at))
                parts += [ball.value.ravel(), np.broadcast_to(ball.radius, ball.value.shape).ravel()]
                at += 2 * ball.value.size
        self._numbers = np.concatenate(parts)
        with suppress(OSError):
            self._file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            with replacing(self._file) as stream:
                index = np.frombuffer(json.dumps(self._index).encode(), np.uint8)
                np.savez(stream, index=index, numbers=self._numbers)

    def _stored(self, shape: list[int], at: int, precision: Precision) -> Ball:
        pair = np.ndarray((2, *shape), np.float64, self._numbers, at * 8)
        return Ball(pair[0], pair[1], precision)


def _digest(case: Case, precision: Precision) -> str:
    digest = hashlib.sha1(repr((precision.unit, precision.storage, case.sizes, case.options)).encode())
    for name, array in (*case.arrays.items(), *case.upstream.items()):
        digest.update(f"{name}{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
