"""A worker that lists what an installed module holds."""

import pkgutil
import sys
from importlib import import_module

from harness.sandbox.channel import Channel


def serve(channel: Channel) -> None:
    request, _ = channel.receive()
    sys.path[:0] = request["path"]
    try:
        module = import_module(request["module"])
        names = [
            *dir(module),
            *(found.name for found in pkgutil.iter_modules(getattr(module, "__path__", ()))),
        ]
    except Exception:
        names = []
    channel.send({"names": names})
