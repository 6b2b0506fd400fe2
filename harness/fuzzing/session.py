"""A target, loaded in a worker and ready for checks."""

import inspect
import linecache
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from pathlib import Path

import msgspec

from harness.base.errors import UsageError, nearest
from harness.base.installation import EXTRAS, how_to_install
from harness.calling import SUBJECT_WORKER
from harness.calling.backends import FRAMEWORKS, Framework
from harness.calling.binding import Binding
from harness.calling.call_spec import CallSpec, capabilities_of
from harness.calling.inspection import CodeSummary
from harness.calling.messages import Inspect, Load
from harness.calling.parsing import parse_binding
from harness.calling.subject import ONE_CALL, CodeError, Observation, Refused, Request, Subject
from harness.engine.call_timer import CallTimer
from harness.engine.causes import cause_of
from harness.engine.remote_subject import SubjectWorker
from harness.engine.runner import Runner
from harness.fuzzing.target import Target
from harness.impls import IMPLS
from harness.properties.checks.values import shapes
from harness.properties.context import Rules
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.family import Family
from harness.reports.model import Location
from harness.reports.words import place
from harness.sandbox.ending import WorkerEnded
from harness.sandbox.limits import Limits
from harness.sandbox.server import Server
from harness.spec import Capabilities, Case

LIMITS = Limits(seconds=20)  # for one call, by default
_OURS = (IMPLS, Path(inspect.getfile(CallSpec)).resolve().parent)


def timer_for(timeout: float | None, notify: Callable[[str], None] = lambda _: None) -> CallTimer:
    if timeout is not None and not 0 < timeout < math.inf:
        raise UsageError("`timeout` must be a number of seconds, more than 0.")
    return CallTimer(timeout or LIMITS.seconds, notify)


@contextmanager
def open_session(
    target: Target, device: str = "cpu", warm: Server | None = None, timer: CallTimer | None = None
) -> Iterator["Session"]:
    """The code is the user's own, so it is not confined."""
    timer = timer or CallTimer(LIMITS.seconds)
    its_timer = CallTimer(timer.seconds, lambda notice: timer.notify(f"the reference: {notice}"))
    with (
        nullcontext(warm) if warm else Server([SUBJECT_WORKER]) as server,
        SubjectWorker(server, LIMITS, confined=False, budgeted=False, timer=timer) as worker,
        SubjectWorker(server, LIMITS, confined=False, budgeted=False, timer=its_timer) as apart,
    ):
        family = target.family
        classes = family.subject_class, family.subject_class_for(family.reference_spec)
        worker.preload([name.partition(":")[0] for name in classes])
        reference = Session(target.reference, server, apart, device) if target.reference else None
        yield Session(target, server, worker, device, reference)


@dataclass(frozen=True)
class Session:
    """The code that is being fuzzed, and the worker that it runs in."""

    target: Target
    server: Server
    worker: SubjectWorker
    device: str
    reference: "Session | None" = None  # the user's own, in a process of its own

    @cached_property
    def code(self) -> CodeSummary:
        target, ours = self.target, self.target.family.reference_spec
        name = target.name
        names = [name] if name else [ours.binding.target] if ours.contract else []
        framework = target.spec.binding.framework if target.spec else None
        try:
            order = Inspect(target.location, framework, self.device, names, not target.name)
            reply, _ = self.worker.ask(order)
        except WorkerEnded as ended:
            raise UsageError(f"Cannot load {target.shown}: {self.explained(ended)}") from None
        if reply.error:
            absent = (name for name in EXTRAS if reply.error.message == f"No module named '{name}'")
            advice = "".join(f". {how_to_install(name)}" for name in absent)
            raise UsageError(f"Cannot load {target.shown}: {self.explained(reply.error)}{advice}")
        assert reply.summary
        if not (found := reply.summary).name:
            missing = f"has no `{name}`" if name else "does not say which class or function to test"
            key = " Correct the binding's `target`." if target.spec else " Name one, as in file.py:Name."
            raise UsageError(f"{target.shown}: the code {missing}.{key} {nearest(name, found.defined)}")
        return found

    @property
    def framework(self) -> Framework:
        return FRAMEWORKS[self.code.framework]

    def spec(self) -> CallSpec:
        """How to call the target: by its binding, by the family's contract, or by a known convention."""
        target, family, found = self.target, self.target.family, self.code
        if self.device != "cpu" and not self.framework.has_devices:
            able = " or ".join(name for name, each in FRAMEWORKS.items() if each.has_devices)
            raise UsageError(f"--device is for {able}, and this code uses {found.framework}. Leave it out.")
        if target.spec:
            return target.spec
        contract, reference = family.reference_spec.contract, target.reference
        if contract and not reference and set(contract.recognised_by) <= set(found.methods):
            return family.reference_spec
        if binding := self.by_convention(family):
            binding.reference = reference.shown if reference else ""
            return parse_binding(binding, family.formula.signature)
        raise UsageError(
            f"{target.shown} follows no calling convention that `{family.name}` knows, so it needs a "
            f"binding. Draft one with `harness bind {target.shown}`, or name another --family."
        )

    def by_convention(self, family: Family) -> Binding | None:
        """Names that fit several conventions go by the layout that the code runs on, or else by the first."""
        bindings = family.by_convention(self.code)
        session = replace(self, target=replace(self.target, family=family))
        running = filter(session._runs, bindings) if len(bindings) > 1 else iter(())
        return next(chain(running, bindings), None)

    def _runs(self, binding: Binding) -> bool:
        family = self.target.family
        runner = self.runner(parse_binding(binding, family.formula.signature))
        cases = family.sample(shapes.drawing(shapes=("different",)), runner.capabilities, 2)
        try:
            return not any(runner.subject.run(case).error for case in cases)
        except WorkerEnded:
            return True  # no layout makes code hang; the checks report it

    def runner(
        self, spec: CallSpec, dtypes: Sequence[str] = (), capabilities: Capabilities | None = None
    ) -> Runner:
        """`capabilities` take the place of those that the binding gives."""
        family, framework = self.target.family, self.framework
        capabilities = capabilities or capabilities_of(spec, framework)
        capabilities = capabilities.in_dtypes(dtypes or capabilities.dtypes)
        possible = (*framework.dtypes, *framework.further_dtypes)
        for dtype in (dtype for dtype in capabilities.dtypes if dtype not in possible):
            raise UsageError(f"{framework.name} code cannot be run in `{dtype}`. {nearest(dtype, possible)}")
        subject = _TrustedBinding(self.subject(spec), self.target.shown, self.explained)
        runner = Runner.bounded(OracleCache(family.formula), capabilities, subject, Rules())
        return replace(runner, timer=self.worker.timer)

    def subject(self, spec: CallSpec) -> Subject:
        spec = replace(spec, binding=msgspec.structs.replace(spec.binding, target=self.code.name))
        code, subject_class = self.target.location, self.target.family.subject_class_for(spec)
        load = Load(code, self.framework.name, spec, subject_class, device=self.device, fill_unwritten=True)
        return self.worker.subject(load)

    def locate(self, stack: Sequence[tuple[str, int, str]]) -> Location | None:
        """The innermost line of the user's own."""
        for file, line, _ in reversed(stack):
            path = Path(file)
            is_ours = any(map(path.resolve().is_relative_to, _OURS))
            for root in () if is_ours else self.target.location.path:
                if path.is_relative_to(root) and "site-packages" not in path.relative_to(root).parts:
                    linecache.checkcache(file)
                    code = linecache.getline(file, line).strip()
                    return Location(str(path.relative_to(root)), str(line), code)
        return None

    def explained(self, event: CodeError | WorkerEnded) -> str:
        location = self.locate(event.stack)
        return cause_of(event)[0] + (f", at {place(location)}" if location else "")


@dataclass(frozen=True)
class _TrustedBinding:
    """A subject on which a mistake in the binding ends the run, and is never held against the code."""

    subject: Subject
    shown: str
    explained: Callable[[CodeError], str]

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        seen = self.subject.run(case, request)
        if seen.error and seen.error.kind == "binding":
            cause = f"{seen.error.message} {seen.error.advice}".strip()
            raise UsageError(f"The binding {self.shown} does not fit the code: {cause}")
        if seen.error and seen.error.constructing and not isinstance(request, Refused):
            # The binding chose the constructor's arguments, so it is the likelier cause.
            advice = f"{seen.error.advice} If the module needs certain sizes, say so under [sizes].".strip()
            cause = self.explained(seen.error).rstrip(".")
            raise UsageError(f"The binding {self.shown} does not fit the code: `init`: {cause}. {advice}")
        return seen
