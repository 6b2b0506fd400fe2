"""The switch that says whether operations are recorded for `backward`."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_recording = ContextVar("recording", default=True)


def is_grad_enabled() -> bool:
    return _recording.get()


@contextmanager
def no_grad() -> Iterator[None]:
    """Record nothing inside this block (or decorated function)."""
    previous = _recording.set(False)
    try:
        yield
    finally:
        _recording.reset(previous)
