"""A causal query reads nothing that comes after it."""

import numpy as np

from harness.properties.check import law
from harness.properties.context import Trial
from harness.properties.inputs.recipe import Draw
from harness.properties.violation import NotApplicable
from harness.spec.case import Case
from harness.spec.signature import QUERIES, SOURCE


@law(
    "future",
    claim="The future never changes the past.",
    why="A model that sees the next token trains to a low loss, and cannot generate.",
    hint="Check which triangle the causal mask keeps, and whether True means read or hide.",
    draw=Draw(regimes=("unit",), least={QUERIES: 2, SOURCE: 2}, options={"causal": bool}),
    after=("deterministic", "masked-weights", "formula"),
    rests_on=("shapes",),
)
def future(trial: Trial, case: Case) -> None:
    signature, readable = trial.signature, trial.theory.readable(case)
    reads = readable.reshape(-1, *readable.shape[-2:]).any(0)  # [T, S]
    last_read = np.where(reads, np.arange(reads.shape[1]), -1).max(1)
    if trial.theory.reads_itself(case):
        last_read = np.maximum(last_read, np.arange(reads.shape[0]))
    if not len(ends := last_read[last_read < reads.shape[1] - 1]):
        raise NotApplicable
    end = ends[case.seed % len(ends)]
    changed = {}
    for name in signature.inputs.keys() & case.arrays.keys():
        for axis in set(trial.theory.source_axes(case)).intersection(signature.axes(name)):
            later = signature.spread(np.arange(case.sizes[axis]) > end, (axis,), signature.axes(name))
            changed[name] = np.where(later, -case.arrays[name], case.arrays[name])
    expected = trial.around(case, trial.without_nan(trial.run(case)))
    seen = trial.without_nan(trial.run(case.with_arrays(changed)))
    for name, ball in expected.items():
        along = QUERIES if QUERIES in signature.roles else SOURCE
        past = signature.spread(last_read <= end, (along,), signature.axes(name))
        np.copyto(ball.value, seen[name], where=~past)
    trial.close(expected, seen, f"against the same input with the signs flipped after position {end}, ")
