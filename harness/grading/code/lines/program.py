"""Traces the calls that an assignment's contract makes, on one version of the code."""

from collections.abc import Sequence
from pathlib import Path

from harness.calling.call_entries import ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.grading.code.lines.sources import Sources, Unreadable
from harness.grading.code.lines.steps import Trace
from harness.grading.code.lines.tracer import Tracer


class Program:
    """Each trace builds an object of its own. Its inputs have the contract's names, not the student's."""

    def __init__(self, sources: Sources, entry: Path, spec: CallSpec) -> None:
        if not spec.contract:
            raise Unreadable
        self.sources, self.entry, self.spec, self.contract = sources, entry, spec, spec.contract

    def inputs_of(self, method: str) -> list[str]:
        call = self.spec.methods[method] if method else self.spec.main
        return [entry.name for entry in call.arguments if isinstance(entry, ArrayEntry)]

    def method(self, *names: str, inputs: Sequence[str] = ()) -> Trace:
        """A call of the first of these methods that the class has."""
        tracer = Tracer(self.sources, self.entry)
        given = {name: tracer.step("<input>") for name in (*self.contract.init, "rng", *inputs)}
        if not (target := tracer.lookup(self.spec.binding.target, tracer.scope)):
            raise Unreadable
        instance = tracer.call(target, [given[name] for name in (*self.contract.init, "rng")], {})
        if method := next((found for name in names if (found := tracer.attribute(instance, name))), None):
            result = tracer.call(method, [given[name] for name in inputs], {})
        else:
            result = tracer.literal(None)
        return Trace(tracer.steps, given, result, instance)

    def function(self, name: str) -> Trace:
        """A call of one of the contract's functions."""
        tracer = Tracer(self.sources, self.entry)
        inputs = next(step.call for step in self.contract.functions if step.method == name)
        given = {each: tracer.step("<input>") for each in inputs}
        if not (function := tracer.lookup(name, tracer.scope)):
            raise Unreadable
        return Trace(tracer.steps, given, tracer.call(function, [*given.values()], {}), function)
