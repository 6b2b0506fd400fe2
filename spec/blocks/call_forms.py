"""The ways in which one flash-attention function can be asked for the same attention."""

from collections.abc import Iterator

from harness.spec import Capabilities, Case
from harness.spec.block import Block, OraclePass, Probe, Random, Slot
from harness.spec.blocks.alibi import SLOPES
from harness.spec.blocks.log_sum_exp import LSE
from harness.spec.blocks.uneven_window import LEFT, RIGHT
from harness.spec.ragged import NUM_SPLITS, OFF, SLOPES_FORM, WITH_LSE, has_open_lse


class CallForms(Block):
    """With or without its lse; with no slopes, one set of them or a set a row; in any number of splits."""

    slot, last_in_slot = Slot.MERGE, True
    hidden_by = (LEFT, RIGHT)
    options = {WITH_LSE: (True, False), SLOPES_FORM: (OFF, "shared", "by_row"), NUM_SPLITS: (0, 1, 2, 3, 7)}
    probes = tuple(
        Probe("alibi", sizes=sizes, options={SLOPES_FORM: form.__eq__})
        for sizes, form in (({}, "shared"), ({"T": 6}, "by_row"))
    )

    def run(self, p: OraclePass) -> Iterator[None]:
        if LSE in p.values and has_open_lse(p.case):
            p.values[LSE] = p.zeros(LSE)
        yield

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if (form := case.options.get(SLOPES_FORM)) == "shared":
            return case.with_arrays({SLOPES: case.arrays[SLOPES][:1]})
        return case.without(SLOPES) if form == OFF else case

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        form, rows = case.options.get(SLOPES_FORM), len(case.arrays.get(SLOPES, ()))
        return {OFF: rows == 0, "shared": rows == 1}.get(str(form), True)
