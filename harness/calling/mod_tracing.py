"""Turns a binding's `mask_mod` and `score_mod` into data. They are imported only in a worker."""

from pathlib import Path

import msgspec

from harness.calling.backends import FRAMEWORKS
from harness.calling.binding import Binding
from harness.calling.errors import BindingError
from harness.calling.loading import CodeLocation
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.spec.mod import ARGUMENTS, Mod, ModTable

_TRACER = "harness.calling.mod_worker"
_LIMITS = Limits(seconds=120)


def with_traced_mods(binding: Binding, folder: Path) -> Binding:
    """Their paths start at `folder`."""
    named = {key: text for key, text in binding.mods.items() if isinstance(text, str)}
    if not named:
        return binding
    if not FRAMEWORKS["torch"].installed:
        raise BindingError(next(iter(named)), 'it is traced with torch: `pip install ".[torch]"`.')
    requests = {key: _request(key, text, folder) for key, text in named.items()}
    mods = {}
    with Server([_TRACER]) as server, server.start(f"{_TRACER}:serve", _LIMITS, confined=False) as worker:
        for key, request in requests.items():
            try:
                worker.send(request)
                reply, arrays = worker.receive(_LIMITS.seconds)
            except WorkerEnded as ended:
                reply = {"error": f"it {ended.message}"}
            if error := reply.get("error"):
                form = f"It is a torch function of ({', '.join(ARGUMENTS[key])})."
                raise BindingError(key, f"cannot use {named[key]}: {error.rstrip('.')}. {form}")
            tables = tuple(ModTable(array.shape, tuple(array.ravel().tolist())) for array in arrays.values())
            mods[key] = Mod(tuple(map(tuple, reply["steps"])), tables)
    return msgspec.structs.replace(binding, **mods)


def _request(key: str, text: str, folder: Path) -> dict[str, object]:
    home, _, name = text.strip().rpartition(":")
    if not home or not name:
        raise BindingError(key, f'name a function in its file or module, as in "masks.py:{key}".')
    file, path = folder / Path(home.replace("\\", "/")).expanduser(), (str(folder), str(Path.cwd()))
    if home.endswith(".py") and not file.is_file():
        raise BindingError(key, f"{file} does not exist. The path starts at the binding's folder.")
    is_file = file.is_file()
    location = (
        CodeLocation(file=str(file), path=(str(file.parent), *path))
        if is_file
        else CodeLocation(home, path=path)
    )
    return {"key": key, "name": name, "location": msgspec.to_builtins(location)}
