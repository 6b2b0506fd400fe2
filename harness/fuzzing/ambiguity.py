"""Some bugs look just like a mistake in the binding. The run still fails, and names both causes."""

import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from harness.fuzzing.session import Session
from harness.impls.adapters.binding import Binding, BindingError, Step
from harness.judging.examination import Examiner, Outcome
from harness.spec.errors import UsageError
from harness.workers.ending import WorkerEnded


def both_causes(
    session: Session, examiner: Examiner, binding: Binding, outcomes: Sequence[Outcome]
) -> dict[str, str]:
    """A remark for the first failed check, if it would pass under a slightly different binding."""
    failed = next((outcome for outcome in outcomes if outcome.status == "failed"), None)
    if not failed:
        return {}
    cases = [case for case, _ in failed.failures] + failed.passes
    for other, mistake, bug in _near_misses(binding):
        try:
            rebound = examiner.of(session.examiner(other, course=False).subject)
            if not any(rebound.violation(failed.law, case) for case in cases):
                return {
                    failed.law.id: f"Two causes look the same here. Either the binding {mistake}, or the code {bug}."
                }
        except (UsageError, BindingError, WorkerEnded):
            continue  # that binding does not even fit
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
