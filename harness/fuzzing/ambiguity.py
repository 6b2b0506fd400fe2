"""Some bugs look just like a mistake in the binding. The run still fails, and names both causes."""

import dataclasses
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.calling.binding import Binding, BindingError, Step
from harness.engine.runner import CheckOutcome, Runner
from harness.fuzzing.session import Session
from harness.properties.capabilities import Capabilities
from harness.properties.checks.values import shapes
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.corpus import draw_recipes
from harness.sandbox.ending import WorkerEnded
from harness.spec.case import CallStyle, Case, CodeError
from harness.spec.signature import QUERIES, SOURCE


def require_a_fit(session: Session, runner: Runner) -> dict[str, str]:
    """If not one plain call works, the binding is the likelier cause, and nothing else can be learnt.

    Gives a remark for `shapes` where calls work only with as many queries as positions.
    """
    capabilities, signature = runner.capabilities, runner.theory.signature
    if not (failure := _always_fails(runner, capabilities)):
        return {}
    if QUERIES in signature.roles and not {QUERIES, SOURCE} & capabilities.fixed.keys():
        square = dataclasses.replace(capabilities, fixed={**capabilities.fixed, QUERIES: SOURCE})
        if not _always_fails(runner, square):
            return {shapes.id: _either('should say `sizes = { T = "S" }`', "mixes up queries and keys")}
    case, problem = failure
    sizes = ", ".join(f"{axis}={size}" for axis, size in case.sizes.items())
    keys = (
        "`call`, `init` and `sizes`" if problem.kind == "raised" else "`returns`, and the layouts in `call`"
    )
    raise UsageError(
        f"The binding {session.target.shown} does not fit the code. With {sizes}, "
        f"{session.explained(problem)}. Check {keys}. If they are right, the code fails on plain input."
    )


def _always_fails(runner: Runner, capabilities: Capabilities) -> tuple[Case, CodeError] | None:
    law, theory = shapes.drawing(shapes=("different",)), runner.theory
    failure = None
    for recipe in draw_recipes(theory, capabilities, law, 4):
        case = build_case(theory, capabilities, law.draw, recipe)
        try:
            if not (problem := runner.subject.run(case, CallStyle()).problem):
                return None
        except WorkerEnded:
            return None  # no binding makes code hang; the examination reports it
        failure = failure or (case, problem)
    return failure


def _either(mistake: str, bug: str) -> str:
    return f"Two causes look the same here. Either the binding {mistake}, or the code {bug}."


def both_causes(
    session: Session, runner: Runner, binding: Binding, outcomes: Sequence[CheckOutcome]
) -> dict[str, str]:
    """A remark for the first failed check, if it would pass under a slightly different binding."""
    failed = next((outcome for outcome in outcomes if outcome.status == "failed"), None)
    if not failed:
        return {}
    # Every check counts: under the opposite polarity, say, one alone may pass for another reason.
    trials = [(failed.law, case) for case, _ in failed.failures]
    for outcome in (outcome for outcome in outcomes if outcome.status in ("passed", "failed", "blocked")):
        trials += [
            (outcome.law, case) for case in [case for case, _ in outcome.failures[:2]] + outcome.passes[:2]
        ]
    for other, mistake, bug in _near_misses(binding):
        try:
            rebound = runner.of(session.runner(other, course=False).subject)
            if not any(rebound.violation(law, case) for law, case in trials):
                return {failed.law.id: _either(mistake, bug)}
        except (UsageError, BindingError, WorkerEnded):
            continue  # that binding does not even fit
    return _forgotten_option(runner, failed) if "mapped" in runner.capabilities else {}


def _forgotten_option(runner: Runner, failed: CheckOutcome) -> dict[str, str]:
    theory, capabilities = runner.theory, runner.capabilities
    evidence = [case for case, _ in failed.failures] + failed.passes
    for name in (name for name, values in capabilities.options.items() if len(values) == 1):
        for value in (
            value for value in theory.signature.options[name] if value not in capabilities.options[name]
        ):
            cases = [dataclasses.replace(case, options={**case.options, name: value}) for case in evidence]
            cases = [
                case for case in cases if theory.admits(case, capabilities) and not theory.has_empty_row(case)
            ]
            with suppress(UsageError, WorkerEnded):
                if len(cases) > len(evidence) / 2 and not any(runner.violation(failed.law, c) for c in cases):
                    mistake = f"should say `{name} = {json.dumps(value)}` under [options]"
                    return {failed.law.id: _either(mistake, f"has the wrong `{name}`")}
    return {}


def _near_misses(binding: Binding) -> Iterator[tuple[Binding, str, str]]:
    for written, opposite in (("keep_mask", "pad_mask"), ("pad_mask", "keep_mask")):
        if (flipped := _swapped(binding, {written: opposite})) != binding:
            yield (
                flipped,
                f"has the mask's polarity wrong and should say {opposite} for {written}",
                "inverts its mask",
            )
    matrices = [name for name in binding.parameters if not name.startswith("b")]
    for names in [*([name] for name in matrices), matrices] if matrices else []:
        turned = {
            n: path[:-2] if path.endswith(".T") else f"{path}.T"
            for n, path in binding.parameters.items()
            if n in names
        }
        listed = " and ".join(names)
        other = replace(binding, parameters=binding.parameters | turned)
        yield other, f"has `.T` wrong for the square matrix {listed}", f"uses {listed} transposed"
    for at, first in enumerate(matrices):
        for second in matrices[at + 1 :]:
            paths = binding.parameters
            other = replace(binding, parameters=paths | {first: paths[second], second: paths[first]})
            yield other, f"has {first} and {second} the wrong way round", "swaps them"
    yield (
        _swapped(binding, {"B": "S", "S": "B"}),
        "has the layout wrong, with B and S swapped",
        "takes its softmax over the batch",
    )


def _swapped(binding: Binding, words: dict[str, str]) -> Binding:
    pattern = re.compile(rf"\b({'|'.join(words)})\b(?!\s*=)")

    def swap(entries: list[str]) -> list[str]:
        return [pattern.sub(lambda m: words[m[0]], e) if isinstance(e, str) else e for e in entries]

    before = [Step(step.method, swap(step.call), swap(step.returns)) for step in binding.before]
    return replace(binding, call=swap(binding.call), returns=swap(binding.returns), before=before)
