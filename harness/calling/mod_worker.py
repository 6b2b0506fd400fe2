"""The worker that imports a user's `mask_mod` or `score_mod`, and answers with its steps."""

import msgspec

from harness.calling.backends.torch_tracing import traced
from harness.calling.loading import CodeLocation, import_code
from harness.calling.paths import lookup
from harness.sandbox.channel import Channel


def serve(channel: Channel) -> None:
    while True:
        asked, _ = channel.receive()
        try:
            module, _ = import_code(msgspec.convert(asked["location"], CodeLocation))
            if not callable(function := lookup(module, asked["name"])):
                raise ValueError(f"there is no function `{asked['name']}`")
            mod = traced(function, asked["key"])
        except BaseException as error:
            channel.send({"error": f"{type(error).__name__}: {error}".removeprefix("ValueError: ")[:600]})
        else:
            channel.send({"steps": mod.steps}, {str(at): table for at, table in enumerate(mod.arrays)})
