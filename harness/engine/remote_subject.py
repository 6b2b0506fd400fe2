"""A subject that runs in a worker process. The worker receives inputs, and nothing else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path

import msgspec

from harness.base.closing import Closing
from harness.calling import SUBJECT_WORKER
from harness.calling.backends import BUNDLED, FRAMEWORKS
from harness.calling.messages import Describe, Inspect, Load, Order, Reply, Run, arrays_of, as_observation
from harness.calling.subject import ONE_CALL, CodeError, Observation, Request
from harness.engine.call_timer import CallKind, CallTimer
from harness.engine.overlap import give_way, lane_number
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.sandbox.wire import GARBLED, Message
from harness.sandbox.worker import Worker
from harness.spec import Array, Case
from harness.spec.large_case import LargeCase

IMPORT_TIME = 3  # times the limit of one call
TOTAL_TIME = 30
_OUT_OF_MEMORY = re.compile(
    r"can't allocate memory|not enough memory|bad_alloc|Cannot allocate memory|RESOURCE_EXHAUSTED"
)
_DEVICE_IS_FULL = re.compile(r"\b(CUDA|HIP|MPS|XPU)\b.*out of memory")
_DEVICE_FAULT = re.compile(
    r"\b(CUDA|HIP) (driver |kernel )?error|Triton Error \[(CUDA|HIP)\]|cudaError[A-Z]|CUDA_ERROR_"
    r"|illegal memory access|device-side assert|_STATUS_EXECUTION_FAILED"
)


class SubjectWorker(Closing):
    """Holds subjects in one worker. When it dies, the next call starts another and loads the code again."""

    def __init__(
        self,
        server: Server,
        limits: Limits,
        readable: Sequence[Path] = (),
        confined: bool = True,
        budgeted: bool = True,
        writable: Sequence[Path] = (),
        timer: CallTimer | None = None,
    ) -> None:
        """With a `timer`, it sets the time limits."""
        self.timer = timer
        self.device_fault: tuple[Case, WorkerEnded] | None = None  # the first
        self.unwritten: set[str] = set()  # the functions that have given the code NaN for new memory
        self._server, self._limits, self._confined = server, limits, confined
        self._readable, self._writable = [*readable, *BUNDLED.values()], writable
        self._worker: Worker | None = None
        self._loaded: dict[int, CodeError | None] = {}
        self._keys = count()
        self._spent = 0.0
        self._budget = limits.seconds * TOTAL_TIME if budgeted else float("inf")
        self._preloaded: set[str] = set()

    def preload(self, modules: Sequence[str]) -> None:
        if not self._preloaded.issuperset(modules):
            self.close()  # a confined worker cannot import them itself
            self._server.preload(modules)
            self._preloaded.update(modules)

    def subject(self, load: Load) -> "RemoteSubject":
        framework = FRAMEWORKS[load.framework]
        backends = [framework.backend] if self._confined and framework.optional else []
        self.preload([load.subject_class.partition(":")[0], *backends])
        return RemoteSubject(self, msgspec.structs.replace(load, key=next(self._keys)))

    def load(self, load: Load) -> CodeError | None:
        if load.key not in self._loaded:
            self._loaded[load.key] = self.ask(load)[0].error
        return self._loaded[load.key]

    def ask(
        self, order: Inspect | Describe | Load | Run, arrays: Mapping[str, Array] = {}, at_least: float = 0.0
    ) -> tuple[Reply, Mapping[str, Array]]:
        worker = self._worker = self._worker or self._server.start(
            f"{SUBJECT_WORKER}:serve", self._limits, self._readable, self._confined, self._writable
        )
        try:
            if self._spent + worker.charged > self._budget:
                message = f"ran past the limit of {self._budget:g} s for all its calls together"
                raise WorkerEnded("timeout", message, [])
            worker.send(msgspec.to_builtins(Order(order)), arrays)
            if is_run := isinstance(order, Run):
                give_way()
            if worker is not self._worker:
                raise WorkerEnded("exit", "ended during the call before this one", [])
            if self.timer:
                kind = CallKind.of(order, arrays) if isinstance(order, Run) else None
                header, results = _timed_reply(worker, self.timer, kind, at_least)
            else:
                header, results = worker.receive(self._limits.seconds * (1 if is_run else IMPORT_TIME))
            return self._checked(header), results
        except WorkerEnded:
            self.close()
            raise

    def close(self) -> None:
        if self._worker:
            self._spent += self._worker.charged
            self._worker.close()
        if self.timer:
            self.timer.process_ended()
        self._worker, self._loaded = None, {}

    def _checked(self, header: Mapping[str, object]) -> Reply:
        try:
            reply = msgspec.convert(header, Reply)
        except msgspec.ValidationError:
            raise WorkerEnded("protocol", GARBLED, []) from None
        # These arrive as exceptions, but are no refusal of an input, and leave the worker unfit.
        if (error := reply.error) and "SystemExit" in error.types:
            raise WorkerEnded("exit", f"called sys.exit({error.message})", list(error.stack))
        if error and ("MemoryError" in error.types or (error.types and _OUT_OF_MEMORY.search(error.message))):
            limit = f": the limit is {self._limits.memory_mb} MB" if self._confined else ""
            raise WorkerEnded("memory", f"ran out of memory{limit}", list(error.stack))
        if error and error.kind == "raised" and not self._confined:
            first_line = error.message.partition("\n")[0].rstrip(".")
            if _DEVICE_IS_FULL.search(first_line):
                raise WorkerEnded("memory", "ran out of the device's memory", list(error.stack))
            if _DEVICE_FAULT.search(error.message):  # every later call in this process would raise it again
                raise WorkerEnded("device", f"caused a device fault ({first_line})", list(error.stack))
        self.unwritten.update(reply.unwritten)
        return reply


def _timed_reply(worker: Worker, timer: CallTimer, kind: CallKind | None, at_least: float) -> Message:
    before, limit = worker.charged, max(at_least, timer.limit(kind))
    try:
        message = worker.receive(limit, partial(timer.waiting, kind, limit))
    except WorkerEnded as ended:
        timer.process_ended(hung=ended.kind == "timeout")
        raise
    if kind:
        timer.record(kind, worker.charged - before)
    return message


@dataclass(frozen=True)
class RemoteSubject:
    """Answers as the LocalSubject in the worker does. Raises WorkerEnded if the code hangs or kills it."""

    worker: SubjectWorker
    code: Load

    def load(self) -> CodeError | None:
        return self.worker.load(self.code)

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        if error := self.load():
            return Observation(error=error)
        order = Run(self.code.key, lane_number(), request, case.sizes, case.options, case.dtype, case.seed)
        seconds = case.seconds if isinstance(case, LargeCase) else 0.0
        arrays, timer = arrays_of(case), self.worker.timer
        try:
            answer = self.worker.ask(order, arrays, seconds)
        except WorkerEnded as ended:
            if ended.kind == "device":
                self.worker.device_fault = self.worker.device_fault or (case, ended)
            raise
        is_plain = request == ONE_CALL and not isinstance(case, LargeCase)
        if timer and is_plain and timer.wants_repeat(CallKind.of(order, arrays)):
            self.worker.ask(order, arrays)
        return as_observation(*answer)
