"""The worker's side: loads code, runs cases on it, and sends back whatever happened as data."""

import sys
import warnings
from collections.abc import Mapping
from importlib import import_module
from types import ModuleType

import msgspec
import numpy as np

from harness.calling import contract_subject, loading, unwritten  # noqa: F401  (a confined worker cannot import it later)
from harness.calling.backends import FRAMEWORKS
from harness.calling.backends.numpy_backend import Backend
from harness.calling.describing import describe
from harness.calling.inspection import summarise
from harness.calling.messages import Describe, Inspect, Load, Order, Reply, Run, as_case, as_reply
from harness.calling.probing import probe
from harness.calling.subject import CodeError, Look, Subject
from harness.sandbox.channel import Channel
from harness.spec import Array

for _framework in (framework for framework in FRAMEWORKS.values() if not framework.optional):
    import_module(_framework.backend)


def serve(channel: Channel) -> None:
    """Several pieces of code may be loaded, each under its own key."""
    ours = dict(sys.modules)  # sealing takes them out of `sys.modules`
    subjects: dict[int, list[Subject]] = {}
    backends: dict[int, Backend] = {}
    warnings.simplefilter("ignore")
    np.seterr(all="ignore")
    while True:
        header, arrays = channel.receive()
        results: dict[str, Array] = {}
        try:
            match order := msgspec.convert(header, Order).asked:
                case Run(key, lane, request):
                    case = as_case(order, arrays)
                    subject = subjects[key][lane]
                    with backends[key].running(case.dtype):
                        seen = (
                            probe(subject, case, request)
                            if isinstance(request, Look)
                            else subject.run(case, request)
                        )
                    reply, results = as_reply(seen)
                case Load():
                    home, _, name = order.subject_class.partition(":")
                    if order.sealed:
                        loading.seal()
                    module, backend = _import(order, ours)
                    if order.fill_unwritten:
                        backend.fill_unwritten()
                    backends[order.key] = backend
                    make = getattr(ours[home], name)
                    subjects[order.key] = [make(order.spec, backend, module) for _ in range(2)]
                    reply = Reply()
                case Inspect():
                    summary = summarise(*_import(order, ours), order.names, order.or_the_only_one)
                    reply = Reply(summary=summary)
                case Describe():
                    module, backend = _import(order, ours)
                    reply = Reply(
                        definitions=describe(module, backend.name, order.names, order.location.path)
                    )
        except BaseException as error:
            reply = Reply(CodeError.of(error))
        reply.unwritten = sorted(unwritten.used)
        channel.send(msgspec.to_builtins(reply), results)


def _import(order: Inspect | Describe | Load, ours: Mapping[str, ModuleType]) -> tuple[ModuleType, Backend]:
    module, detected = loading.import_code(order.location)
    home = FRAMEWORKS[order.framework or detected].backend
    return module, (ours.get(home) or import_module(home)).BACKEND(order.device)
