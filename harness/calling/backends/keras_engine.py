"""Which library Keras is to run on. It decides as it is imported, by default for TensorFlow."""

import json
import os
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

ENGINES = ("torch", "jax")  # on which it can be tested, the quicker first


def choose_engine() -> None:
    """Only where Keras would choose one that is not installed, and fail to import."""
    chosen = "tensorflow"
    with suppress(OSError, ValueError, LookupError, TypeError, RuntimeError):
        home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
        chosen = str(json.loads((home / "keras.json").read_bytes())["backend"])
    if not os.environ.get("KERAS_BACKEND") and not find_spec(chosen):
        os.environ["KERAS_BACKEND"] = next(filter(find_spec, ENGINES), "jax")
