"""Each layer computes the formula that the config, or else the other layers, declare."""

from collections import defaultdict
from collections.abc import Iterator

from harness.scanning.formulas import Deviation, check_formulas
from harness.scanning.inputs.batch import Batch
from harness.scanning.law import ScanFinding
from harness.scanning.laws.verdicts import named
from harness.scanning.scanned import ScannedModel, recorded


def formula(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    layers: dict[tuple[bool, str], dict[str, Deviation]] = defaultdict(dict)
    unread: dict[str, list[str]] = defaultdict(list)
    for verdict in check_formulas(recorded(model.interface, batch)):
        model.formulas.setdefault(verdict.layer, verdict.line)
        model.tracer.comparisons += verdict.readable
        if not verdict.readable or verdict.lacks_scale:
            unread["scale" if verdict.readable else "formula"].append(verdict.layer)
        failed = {each.pitfall for each in verdict.deviations if each.failed and each.pitfall}
        for each in (each for each in verdict.deviations if each.failed or each.pitfall not in failed):
            layers[each.failed, each.message][verdict.layer] = each
    for what, paths in unread.items():
        model.not_tested.append(f"the {what} of {named(model, paths)}, which could not be read")
    for (is_failure, message), found in layers.items():
        first = next(iter(found.values()))
        text = f"In {named(model, found)}: {message[0].lower()}{message[1:]}"
        yield ScanFinding(
            "failed" if is_failure else "hazard", tuple(found), text, first.pitfall, reach=first.reach
        )
