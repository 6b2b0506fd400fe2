"""Laws of attention with several heads."""

from dataclasses import replace

import numpy as np

from harness.properties.check import law
from harness.properties.checks.symmetry import shuffled, taken
from harness.properties.context import Trial
from harness.properties.inputs.recipe import SMALL_SHAPES, Draw
from harness.properties.violation import NotApplicable
from harness.spec.case import Case


@law(
    "grouped-heads",
    claim="Grouped heads give the same as keys and values that are repeated for each query head.",
    why="Checkpoints assume that neighbouring query heads share a key head.",
    hint="Repeat each key head in place, as repeat_interleave does. repeat and tile give another order.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",), least={"Hkv": 2, "G": 2, "S": 2}),
    needs=("mapped",),
    after=("deterministic", "masked-weights", "formula"),
    rests_on=("shapes",),
    trials=20,
)
def grouped_heads(trial: Trial, case: Case) -> None:
    signature, shared, group = trial.signature, case.sizes["Hkv"], case.sizes["G"]
    sizes = signature.with_products({**case.sizes, "Hkv": shared * group, "G": 1})
    if group == 1 or trial.profile.resolve(signature, sizes) != sizes:
        raise NotApplicable
    repeated = {
        name: signature.take_array(name, array, case.sizes, "Hkv", np.arange(shared).repeat(group))
        for name, array in case.arrays.items()
        if "G" not in signature.factors(signature.axes(name))
    }
    ungrouped = trial.run(replace(case.with_arrays(repeated), sizes=sizes))
    trial.close(trial.around(case, ungrouped), trial.run(case), "against repeated keys and values, ")


@law(
    "head-order",
    claim="Reordering the heads, with their weights, changes nothing.",
    why="Each head must own one block of each projection, or a checkpoint means something else.",
    hint="Reshape to [B, T, H, D] and then swap T with H. Merge the heads by the same steps backwards.",
    draw=Draw(shapes=SMALL_SHAPES, regimes=("unit",), least={"H": 2, "S": 2}),
    needs=("mapped",),
    after=("deterministic", "masked-weights", "formula"),
    rests_on=("shapes",),
    trials=24,
)
def head_order(trial: Trial, case: Case) -> None:
    order = shuffled(case, case.sizes["H"])
    expected = taken(trial, case, trial.around(case, trial.run(case)), "H", order)
    seen = trial.run(trial.signature.take(case, "H", order))
    trial.close(expected, seen, f"against the same heads in the order {np.argsort(order).tolist()}, ")
