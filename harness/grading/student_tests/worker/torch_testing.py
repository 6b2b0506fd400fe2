"""Imports in the server what `torch.testing.assert_close` would import in each worker, at over a second."""

from contextlib import suppress
from importlib import import_module

with suppress(Exception):  # not every build of torch has it
    import_module("torch.distributed.tensor")
