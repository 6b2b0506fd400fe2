"""Each query reads the keys that it should, and no others."""

from dataclasses import replace

from harness.properties.check import check
from harness.properties.checks.real_sizes import observe_large
from harness.properties.context import CheckContext, NotApplicable, Violation
from harness.properties.inputs.recipe import InputSpace
from harness.properties.locating.readout import MaskReadout, can_be_read_out
from harness.spec import Case, Results
from harness.spec.large_case import LargeCase


@check(
    "keys-read",
    claim="With zero queries, each row averages exactly the keys that it may read, under sparse masks too.",
    why="A kernel skips tiles by their masks, and one key lost among many hardly moves the output.",
    hint="In the forward pass, check the bounds of the loop over the keys, and the test that skips a tile.",
    inputs=InputSpace(
        shapes=("edges", "long", "edges"), regimes=("unit",), least={"Dv": 16, "T": 12}, sparse_pairs=True
    ),
    explained_by=("formula", "deterministic", "masked-weights"),
    trials=30,
    grading="off",
    in_assignments=False,
    locates=True,
)
def keys_read(ctx: CheckContext, case: Case) -> None:
    if not can_be_read_out(ctx.capabilities) or not ctx.formula.levelled(case):
        raise NotApplicable
    readout = readout_of(ctx, case)
    if not (found := readout.forward()):
        return
    if isinstance(case, LargeCase):
        raise Violation(f"{found}{_others(readout)}", case, "context", symptom=f"read {found.times} times")
    marked = readout.marking(found.keys)
    seen = ctx.run(marked)
    expected = ctx.expect.truth(marked)["context"].value
    raise Violation(str(found), marked, "context", expected, seen["context"], seen)


real_size_keys = replace(
    keys_read,
    id="real-size-keys",
    claim="At real lengths too, each row averages exactly the keys that it may read.",
    inputs=InputSpace(large=True),
    explained_by=("keys-read", "real-sizes"),
    interleaved=False,
)


def readout_of(ctx: CheckContext, case: Case) -> MaskReadout:
    def run(marked: Case) -> Results:
        return observe_large(ctx, marked).results if isinstance(marked, LargeCase) else ctx.run(marked)

    return MaskReadout(ctx.formula, case, run, ctx.capabilities.outputs)


def _others(readout: MaskReadout) -> str:
    return f". The sums of {readout.suspects:,} rows are off" if readout.suspects > 1 else ""
