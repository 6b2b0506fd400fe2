"""Some bugs look just like a mistake in the binding. The run still fails, and names both causes."""

import linecache
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import combinations

import msgspec

from harness.base.errors import UsageError
from harness.calling.call_entries import ArrayEntry, Entry
from harness.calling.call_spec import Call, CallSpec
from harness.calling.subject import CodeError
from harness.engine.runner import CheckOutcome, Runner
from harness.fuzzing.session import Session
from harness.properties.checks.values import shapes
from harness.properties.family import Family
from harness.sandbox.ending import WorkerEnded
from harness.spec import BATCH, QUERIES, SOURCE, Capabilities, Case, Feature, Gradient, Scalar


def require_a_fit(session: Session, runner: Runner, spec: CallSpec) -> dict[str, str]:
    """If not one plain call works, the binding is the likelier cause, and nothing else can be learnt.

    Gives a remark for `shapes` where the code refuses, on purpose, all but as many queries as positions.
    """
    capabilities, signature = runner.capabilities, runner.formula.signature
    if not (failure := _always_fails(session.target.family, runner, capabilities)):
        return {}
    if QUERIES in signature.roles and not {QUERIES, SOURCE} & capabilities.fixed.keys():
        square = replace(capabilities, fixed={**capabilities.fixed, QUERIES: SOURCE})
        if not _always_fails(session.target.family, runner, square):
            remark = _either('should say `sizes = { T = "S" }`', "refuses what it should take")
            return {shapes.id: remark} if is_deliberate(failure[1]) else {}
    case, error = failure
    sizes = ", ".join(f"{axis}={size}" for axis, size in case.sizes.items())
    keys = "`call`, `init` and `sizes`" if error.kind == "raised" else "`returns`, and the layouts in `call`"
    advice = f"Check {keys}. If they are right, the code fails on plain input."
    for name in spec.built_from.intersection(signature.opt_in) - capabilities.options.keys():
        advice = f"`{name}` in `init` went in as text. To pass the option, give its values under [options]."
    raise UsageError(
        f"The binding {session.target.shown} does not fit the code. With {sizes}, "
        f"{session.explained(error)}. {advice}"
    )


def is_deliberate(error: CodeError) -> bool:
    """Whether it comes from an `assert` or a `raise` in the code, and not from a library that it calls."""
    file, line, _ = error.stack[-1] if error.stack else ("", 0, "")
    return "site-packages" not in file and bool(
        re.search(r"\b(assert|raise)\b", linecache.getline(file, line))
    )


def _always_fails(
    family: Family, runner: Runner, capabilities: Capabilities
) -> tuple[Case, CodeError] | None:
    failure, check = None, shapes.drawing(shapes=("different",))
    # Code that broadcasts along the wrong axis runs on one row, and a wrong binding does not.
    one_row = replace(capabilities, fixed={BATCH: 1, **capabilities.fixed})
    for case in (*family.sample(check, capabilities, 4), *family.sample(check, one_row, 1)):
        try:
            if not (error := runner.subject.run(case).error):
                return None
        except WorkerEnded:
            return None  # no binding makes code hang; the checks report it
        failure = failure or (case, error)
    return failure


def _either(mistake: str, bug: str) -> str:
    return f"Two causes look the same here. Either the binding {mistake}, or the code {bug}."


def both_causes(
    session: Session, runner: Runner, spec: CallSpec, outcomes: Sequence[CheckOutcome]
) -> dict[str, str]:
    """A remark for the first failed check, if it would pass under a slightly different binding."""
    failed = next((outcome for outcome in outcomes if outcome.status == "failed"), None)
    if not failed:
        return {}
    if copied := _weight_without_gradient(spec, failed):
        mistake = 'should say `gradients = "inputs"`, as the code copies its weights into a module'
        return {failed.check.id: _either(mistake, f"cuts {copied} off from the outputs")}
    # Every check counts: under the opposite polarity, say, one alone may pass for another reason.
    trials = [(failed.check, case) for case, _ in failed.failures]
    for outcome in (outcome for outcome in outcomes if outcome.status in ("passed", "failed", "blocked")):
        cases = [case for case, _ in outcome.failures[:2]] + outcome.passes[:2]
        trials += [(outcome.check, case) for case in cases]
    for other, mistake, bug in _near_misses(spec):
        try:
            rebound = runner.of(session.runner(other).subject)
            if not any(rebound.violation(check, case) for check, case in trials):
                return {failed.check.id: _either(mistake, bug)}
        except (UsageError, WorkerEnded):
            continue  # that binding does not even fit
    return _forgotten_option(runner, failed) if Feature.ORACLE in runner.capabilities else {}


def _weight_without_gradient(spec: CallSpec, failed: CheckOutcome) -> str:
    """A parameter that is passed as an argument, if the check failed as no gradient reaches it."""
    if (
        not failed.failures
        or not isinstance(key := failed.violation.key, Gradient)
        or key in failed.violation.seen
    ):
        return ""
    return key.of if key.of in spec.signature.parameters and key.of not in spec.parameters else ""


def _forgotten_option(runner: Runner, failed: CheckOutcome) -> dict[str, str]:
    """Not one that the code is passed: another value would change the code's results too."""
    formula, capabilities = runner.formula, runner.capabilities
    single = [name for name, values in capabilities.options.items() if len(values) == 1]
    evidence = [case for case, _ in failed.failures] + failed.passes
    for name in (name for name in single if name not in capabilities.passed_options):
        for value in (v for v in formula.signature.options[name] if v not in capabilities.options[name]):
            cases = [case.with_options(**{name: value}) for case in evidence]
            mended = [c for c in cases[: len(failed.failures)] if formula.is_ordinary(c, capabilities)]
            cases = [case for case in cases if formula.is_ordinary(case, capabilities)]
            with suppress(UsageError, WorkerEnded):
                violations = (runner.violation(failed.check, case) for case in cases)
                is_explained = mended and len(cases) > len(evidence) / 2 and not any(violations)
                if is_explained and any(runner.passes(failed.check, case) for case in mended):
                    return {failed.check.id: _either(_should_say(name, value), f"has the wrong `{name}`")}
    return {}


def _should_say(name: str, value: Scalar) -> str:
    from harness.fuzzing.drafting.writing import inline  # late, since tomlkit is slow to import

    said = f"not set `{name}`" if value is None else f"say `{name} = {inline(value)}`"
    return f"should {said} under [options]"


def _near_misses(spec: CallSpec) -> Iterator[tuple[CallSpec, str, str]]:
    """Each binding that a slip would turn into this one, the slip, and the bug that looks like it."""
    opposite = {"keep_mask": "pad_mask", "pad_mask": "keep_mask"}
    for written in (name for name in opposite if name in spec.given):
        flipped = _edited(spec, partial(_renamed, written, opposite[written]))
        mistake = f"has the mask's polarity wrong and should say {opposite[written]} for {written}"
        yield flipped, mistake, "inverts its mask"
    paths = spec.parameters
    matrices = [name for name in paths if not name.startswith("b")]
    for names in [*([name] for name in matrices), matrices] if matrices else []:
        turned = {name: replace(paths[name], transposed=not paths[name].transposed) for name in names}
        listed = " and ".join(names)
        other = replace(spec, parameters=paths | turned)
        yield other, f"has `.T` wrong for the square matrix {listed}", f"uses {listed} transposed"
    for first, second in combinations(matrices, 2):
        other = replace(spec, parameters=paths | {first: paths[second], second: paths[first]})
        yield other, f"has {first} and {second} the wrong way round", "swaps them"
    mistake = "has the layout wrong, with B and S swapped"
    yield _edited(spec, _time_major), mistake, "takes its softmax over the batch"


def _renamed(old: str, new: str, entry: ArrayEntry) -> ArrayEntry:
    return msgspec.structs.replace(entry, name=new) if entry.name == old else entry


def _time_major(entry: ArrayEntry) -> ArrayEntry:
    swap = {BATCH: SOURCE, SOURCE: BATCH} if entry.factors >= {BATCH, SOURCE} else {}
    theirs = tuple(tuple(swap.get(factor, factor) for factor in axis) for axis in entry.layout.theirs)
    return msgspec.structs.replace(entry, layout=replace(entry.layout, theirs=theirs))


def _edited(spec: CallSpec, edit: Callable[[ArrayEntry], ArrayEntry]) -> CallSpec:
    def entries(old: tuple[Entry, ...]) -> tuple[Entry, ...]:
        return tuple(edit(entry) if isinstance(entry, ArrayEntry) else entry for entry in old)

    def edited(call: Call) -> Call:
        return replace(call, arguments=entries(call.arguments), results=entries(call.results))

    before, after = ([*map(edited, calls)] for calls in (spec.before, spec.after))
    methods = {label: edited(call) for label, call in spec.methods.items()}
    return replace(spec, before=before, main=edited(spec.main), after=after, methods=methods)
