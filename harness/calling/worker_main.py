"""The worker's side: loads code, runs cases on it, and sends back whatever happened as data."""

import sys
import traceback
import warnings
from collections.abc import Mapping
from dataclasses import asdict
from importlib import import_module
from types import ModuleType
from typing import Any, Protocol

import msgspec
import numpy as np

from harness.calling import loading
from harness.calling.backends import numpy_backend as backend
from harness.calling.backends import tinyllm_backend
from harness.calling.binding import Binding, BindingError, WrongReturn, WrongShape
from harness.calling.call_spec import CallSpec
from harness.calling.inspection import survey
from harness.calling.local_subject import Adapter
from harness.spec.case import CallStyle, Case, CodeError, Observation
from harness.spec.precision import Array
from harness.spec.signature import Signature

TORCH_BACKEND = "harness.calling.backends.torch_backend"
MAX_MESSAGE = 600
MAX_FRAMES = 60


class Channel(Protocol):
    def receive(self) -> tuple[dict[str, Any], dict[str, Array]]: ...

    def send(self, header: dict[str, Any], arrays: Mapping[str, Array]) -> None: ...


def serve(channel: Channel) -> None:
    """Several pieces of code may be loaded, each under its own key. Ours are imported before sealing."""
    ours = dict(sys.modules)
    adapters: dict[str, list[Adapter]] = {}
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    while True:
        header, arrays = channel.receive()
        try:
            if "survey" in header:
                job = header["survey"]
                module, library = _import(job["where"], job["framework"], job["device"], ours)
                seen = Observation(facts=msgspec.to_builtins(survey(module, job, library)))
            elif "load" in header:
                adapters[header["key"]], seen = _load(header["load"], ours)
            else:
                seen = adapters[header["key"]][header["lane"]].run(
                    Case(arrays=arrays, **header["case"]), CallStyle(**header["mode"])
                )
        except BaseException as error:
            seen = Observation(problem=_problem(error))
        channel.send({"facts": seen.facts, "problem": seen.problem and asdict(seen.problem)}, seen.arrays)


def _load(job: Mapping[str, Any], ours: Mapping[str, Any]) -> tuple[list[Adapter], Observation]:
    """An adapter for each of the judge's two lanes, since each may be reusing a module of its own."""
    home, _, name = job["adapter"].partition(":")
    adapter = getattr(ours[home], name)
    binding = msgspec.convert(job["binding"], Binding)
    plan = CallSpec(binding, msgspec.convert(job["signature"], Signature), adapter.variables)
    if job["sealed"]:
        loading.seal()
    module, library = _import(job["where"], binding.framework, job["device"], ours)
    return [adapter(plan, library, module) for _ in range(2)], Observation()


def _import(
    where: Mapping[str, Any], framework: str | None, device: str, ours: Mapping[str, Any]
) -> tuple[ModuleType, backend.Backend]:
    module, detected = loading.import_code(where)
    if (framework or detected) == "torch":
        return module, (ours.get(TORCH_BACKEND) or import_module(TORCH_BACKEND)).TorchBackend(device)
    return module, (
        tinyllm_backend.TinyllmBackend if (framework or detected) == "tinyllm" else backend.Backend
    )()


def _problem(error: BaseException) -> CodeError:
    if isinstance(error, BindingError):
        return CodeError("binding", str(error)[:2000])
    if isinstance(error, WrongReturn):
        return CodeError("misshapen" if isinstance(error, WrongShape) else "returned", str(error)[:2000])
    frames = [
        (f.f_code.co_filename, line, f.f_code.co_name) for f, line in traceback.walk_tb(error.__traceback__)
    ]
    try:
        message = str(error)
    except Exception:
        message = ""
    if isinstance(error, SyntaxError):
        frames.append((error.filename or "", error.lineno or 0, "<module>"))
        message = str(error.msg)
    types = tuple(kind.__name__ for kind in type(error).__mro__[:-1])
    return CodeError(
        "raised",
        message[:MAX_MESSAGE],
        types,
        tuple(frames[:MAX_FRAMES] if "RecursionError" in types else frames[-MAX_FRAMES:]),
    )
