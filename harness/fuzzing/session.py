"""A target, loaded in a worker and ready to be examined."""

import linecache
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from harness.base.errors import UsageError, nearest
from harness.calling.binding import Binding
from harness.calling.inspection import CodeSummary
from harness.engine.causes import cause_of
from harness.engine.remote_subject import LoadRequest, SubjectWorker
from harness.engine.runner import Runner
from harness.families.family import folder_of
from harness.fuzzing.target import Target
from harness.properties.capabilities import capabilities_of
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.theory import Subject
from harness.reports.model import Location
from harness.reports.words import place
from harness.sandbox import SUBJECT_WORKER
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.spec.case import CallStyle, Case, CodeError, Observation
from harness.spec.precision import JUDGED_AS

LIMITS = Limits(seconds=20)  # for one call; an import gets three times that


@contextmanager
def open_session(target: Target, device: str = "cpu", warm: Server | None = None) -> Iterator["Session"]:
    """The code is the user's own, so it is not confined."""
    family = target.family
    adapters = [adapter.partition(":")[0] for adapter in (family.adapter, family.reference_adapter)]
    with (
        nullcontext(warm) if warm else Server([SUBJECT_WORKER]) as server,
        SubjectWorker(server, LIMITS, confined=False, budgeted=False) as host,
    ):
        host.preload(adapters)
        yield Session(target, server, host, device)


@dataclass(frozen=True)
class Session:
    target: Target
    server: Server
    host: SubjectWorker
    device: str

    def survey(self, init: dict[str, Any] | None = None) -> CodeSummary:
        target, course = self.target, self.target.family.course
        names = [target.name] if target.name else [course.layout.class_name] if course else []
        framework = target.binding and target.binding.framework
        job = {"where": target.where, "names": names, "or_the_only_one": not target.name, "init": init}
        try:
            seen = self.host.survey(job | {"framework": framework, "device": self.device})
        except WorkerEnded as ended:
            raise self._cannot_load(ended) from None
        if seen.problem:
            raise self._cannot_load(seen.problem)
        found = msgspec.convert(seen.facts, CodeSummary)
        if not found.name:
            missing = (
                f"has no `{target.name}`" if target.name else "does not say which class or function to test"
            )
            key = " Correct the binding's `target`." if target.binding else " Name one, as in file.py:Name."
            raise UsageError(
                f"{target.shown}: the code {missing}.{key} {nearest(target.name, found.defined)}"
            )
        return found

    def binding(self) -> tuple[Binding, bool]:
        """How to call the target, and whether that is by the course's contract."""
        target, family, found = self.target, self.target.family, self.survey()
        if self.device != "cpu" and found.framework != "torch":
            raise UsageError(f"--device is for torch, and this code uses {found.framework}. Leave it out.")
        course = bool(
            family.course and not target.binding and set(family.course.methods) <= set(found.methods)
        )
        binding = target.binding or (family.binding if course else None)
        if not binding and family.convention and not found.is_class:
            binding = family.convention(found.name, {each.name: each.required for each in found.call})
        if not binding:
            raise UsageError(
                f"{target.shown} follows no calling convention that `{family.name}` knows, so it needs a "
                f"binding. Draft one with `harness bind {target.shown}`, or name another --family."
            )
        return msgspec.structs.replace(binding, target=found.name, framework=found.framework), course

    def runner(self, binding: Binding, course: bool, dtypes: Sequence[str] = ()) -> Runner:
        family, framework = self.target.family, binding.framework or ""
        capabilities = (
            family.reference_capabilities(framework)
            if course
            else capabilities_of(family.plan(binding), framework)
        )
        if dtypes:
            capabilities = capabilities.in_dtypes(dtypes)
        possible = [dtype for dtype in JUDGED_AS if framework == "torch" or dtype != "bfloat16"]
        for dtype in capabilities.dtypes:
            if dtype not in possible:
                raise UsageError(f"{framework} code cannot be run in `{dtype}`. {nearest(dtype, possible)}")
        adapter = family.reference_adapter if course else family.adapter
        code = LoadRequest(self.target.where, binding, adapter, family.theory.signature, device=self.device)
        subject = _TrustedBinding(self.host.subject(code), self.target.shown)
        return Runner(family.theory, capabilities, subject, OracleCache(family.theory), grading=False)

    def locate(self, stack: Sequence[tuple[str, int, str]]) -> Location | None:
        """The innermost line of the user's own."""
        for file, line, _ in reversed(stack):
            if Path(file).resolve().is_relative_to(folder_of("impls")):
                continue
            for root in self.target.where["path"]:
                if (
                    Path(file).is_relative_to(root)
                    and "site-packages" not in Path(file).relative_to(root).parts
                ):
                    linecache.checkcache(file)
                    return Location(
                        str(Path(file).relative_to(root)), str(line), linecache.getline(file, line).strip()
                    )
        return None

    def explained(self, event: CodeError | WorkerEnded) -> str:
        location = self.locate(event.stack)
        return cause_of(event)[0] + (f", at {place(location)}" if location else "")

    def _cannot_load(self, event: CodeError | WorkerEnded) -> UsageError:
        return UsageError(f"Cannot load {self.target.shown}: {self.explained(event)}")


@dataclass(frozen=True)
class _TrustedBinding:
    """A mistake in the binding ends the run. It is never held against the code."""

    subject: Subject
    shown: str

    def run(self, case: Case, mode: CallStyle) -> Observation:
        seen = self.subject.run(case, mode)
        if seen.problem and seen.problem.kind == "binding":
            raise UsageError(f"The binding {self.shown} does not fit the code: {seen.problem.message}")
        return seen
