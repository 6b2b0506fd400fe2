"""The judge's side of a worker that runs code under test. The worker receives inputs, and nothing else."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import msgspec

from harness.calling.binding import Binding
from harness.calling.worker_main import TORCH_BACKEND
from harness.engine.overlap import give_way, lane_number
from harness.sandbox import SUBJECT_WORKER
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.sandbox.worker import Worker
from harness.spec.case import CallStyle, Case, CodeError, Observation
from harness.spec.precision import Array
from harness.spec.signature import Signature

IMPORT_TIME = 3  # times the limit of one call
TOTAL_TIME = 30
_OUT_OF_MEMORY = re.compile(r"can't allocate memory|not enough memory|bad_alloc|Cannot allocate memory")
_DEFAULT_MODE = vars(CallStyle())


@dataclass(frozen=True)
class LoadRequest:
    where: Mapping[str, Any]  # see `import_code`
    binding: Binding
    adapter: str
    signature: Signature
    sealed: bool = False  # it may not import harness
    device: str = "cpu"


class SubjectWorker:
    """One worker at a time: when it dies, the next call starts another and loads the code again."""

    def __init__(
        self,
        server: Server,
        limits: Limits,
        readable: Sequence[Path] = (),
        confined: bool = True,
        budgeted: bool = True,
    ) -> None:
        self._server, self._limits, self._readable, self._confined = server, limits, readable, confined
        self._worker: Worker | None = None
        self._loaded: dict[str, Observation] = {}
        self._subjects = 0
        self._spent = 0.0
        self._budget = limits.seconds * TOTAL_TIME if budgeted else float("inf")
        self._preloaded: set[str] = set()

    def preload(self, modules: Sequence[str]) -> None:
        if not self._preloaded.issuperset(modules):
            self.close()  # a confined worker cannot import them itself
            self._server.preload(modules)
            self._preloaded.update(modules)

    def subject(self, code: LoadRequest) -> "RemoteSubject":
        needs_torch = self._confined and code.binding.framework == "torch"
        self.preload([code.adapter.partition(":")[0], *[TORCH_BACKEND] * needs_torch])
        self._subjects += 1
        return RemoteSubject(self, str(self._subjects), code)

    def survey(self, job: Mapping[str, Any]) -> Observation:
        return self._ask({"survey": job}, {}, self._limits.seconds * IMPORT_TIME)

    def load(self, key: str, code: LoadRequest) -> Observation:
        if key not in self._loaded:
            job = {"key": key, "load": msgspec.to_builtins(code)}
            self._loaded[key] = self._ask(job, {}, self._limits.seconds * IMPORT_TIME)
        return self._loaded[key]

    def run(self, key: str, code: LoadRequest, case: Case, mode: CallStyle) -> Observation:
        if (loaded := self.load(key, code)).problem:
            return loaded
        fields = {name: value for name, value in vars(case).items() if name != "arrays"}
        changed = {name: value for name, value in vars(mode).items() if value != _DEFAULT_MODE[name]}
        return self._ask(
            {"key": key, "lane": lane_number(), "case": fields, "mode": changed},
            case.arrays,
            self._limits.seconds,
        )

    def close(self) -> None:
        if self._worker:
            self._spent += self._worker.charged
            self._worker.close()
        self._worker, self._loaded = None, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _ask(self, header: dict[str, Any], arrays: Mapping[str, Array], seconds: float) -> Observation:
        worker = self._worker = self._worker or self._server.start(
            f"{SUBJECT_WORKER}:serve", self._limits, self._readable, self._confined
        )
        try:
            if self._spent + worker.charged > self._budget:
                raise WorkerEnded(
                    "timeout", f"ran past the limit of {self._budget:g} s for all its calls together", []
                )
            worker.send(header, arrays)
            if "lane" in header:
                give_way()
            if worker is not self._worker:
                raise WorkerEnded("exit", "ended during the call before this one", [])
            reply, results = worker.receive(seconds)
            seen = Observation(results, *_parsed(reply))
            if seen.problem:
                self._end_if_fatal(seen.problem)
        except WorkerEnded:
            self.close()
            raise
        return seen

    def _end_if_fatal(self, problem: CodeError) -> None:
        """These arrive as exceptions, but are no refusal of an input, and leave the worker unfit."""
        if "SystemExit" in problem.types:
            raise WorkerEnded("exit", f"called sys.exit({problem.message})", list(problem.stack))
        if "MemoryError" in problem.types or (problem.types and _OUT_OF_MEMORY.search(problem.message)):
            limit = f": the limit is {self._limits.memory_mb} MB" if self._confined else ""
            raise WorkerEnded("memory", f"ran out of memory{limit}", list(problem.stack))


@dataclass(frozen=True)
class RemoteSubject:
    host: SubjectWorker
    key: str
    code: LoadRequest

    def load(self) -> Observation:
        return self.host.load(self.key, self.code)

    def run(self, case: Case, mode: CallStyle) -> Observation:
        return self.host.run(self.key, self.code, case, mode)


class _Reply(msgspec.Struct):
    facts: dict[str, Any]
    problem: CodeError | None


def _parsed(reply: Mapping[str, Any]) -> tuple[dict[str, Any], CodeError | None]:
    try:
        parsed = msgspec.convert(reply, _Reply)
        return parsed.facts, parsed.problem
    except msgspec.ValidationError:
        raise WorkerEnded("protocol", "wrote into the connection to the grader", []) from None
