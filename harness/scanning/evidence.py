"""Finds the smallest input that shows a finding, and lays it out for the report."""

from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from dataclasses import replace

import torch
from torch import Tensor

from harness.reports.model import Example, Grid, Number, ReachMap
from harness.scanning.inputs.batch import Batch, BatchSize
from harness.scanning.law import ScanFinding
from harness.scanning.laws import Law
from harness.scanning.scanned import ScannedModel
from harness.scanning.tracing.reach import LONGEST_MAP, reach_maps

_LENGTHS = (2, 3, 4, 6, 9, 13, 20)
_MAP_LENGTH = 8  # two tokens show a fault, but not its pattern
_MOST_INPUTS, _MOST_RESULTS = 48, 4


def smallest(model: ScannedModel, law: Law, finding: ScanFinding) -> tuple[ScanFinding, BatchSize]:
    """The finding at the first size that shows it in the same modules."""
    for size in _smaller_sizes(model.size) if law.shrinks else ():
        if (again := _found_again(model, law, finding, size)) and again.modules == finding.modules:
            return again, size
    return finding, model.size


def _smaller_sizes(size: BatchSize) -> Iterator[BatchSize]:
    longest = max(size.lengths, default=0)
    for length in (*(each for each in _LENGTHS if each < longest), longest):
        for rows in range(1, min(size.rows, 2) + 1):
            yield _cut(size, rows, length)


def _cut(size: BatchSize, rows: int, length: int) -> BatchSize:
    return BatchSize(min(rows, size.rows), tuple(min(each, length) for each in size.lengths))


def _found_again(model: ScannedModel, law: Law, finding: ScanFinding, size: BatchSize) -> ScanFinding | None:
    # What a law notes of these sizes is not for the report.
    aside = replace(model, tracer=copy(model.tracer), not_tested=[])
    with suppress(Exception):
        for each in law.find(aside, model.interface.draw(size)):
            same_error = type(each.error) is type(finding.error)
            if each.status == finding.status and finding.modules[0] in each.modules and same_error:
                return each
    return None


def example_of(model: ScannedModel, law: Law, finding: ScanFinding, size: BatchSize) -> Example:
    sizes = {"rows": size.rows} | {f"tokens{n + 1 if n else ''}": each for n, each in enumerate(size.lengths)}
    example = Example(sizes if law.shrinks else {}, {}, [], reach=_reach_map(model, law, finding))
    if not (breach := finding.breach):
        return example
    first, second = (_arguments(model, each) for each in (breach.contrast.reference, breach.contrast.other))
    example.inputs = [_grid(name, each, _MOST_INPUTS) for name, each in first.items()]
    for name, each in second.items():
        if name not in first or not each.equal(first[name]):
            example.inputs.append(_grid(f"then {name}", each, _MOST_INPUTS))
    if breach.expected is not None and breach.got is not None:
        expected, got = breach.expected.flatten(), breach.got.flatten()
        gaps = (expected - got).abs().nan_to_num(torch.inf)
        worst = gaps.argsort(descending=True)[:_MOST_RESULTS].sort().values
        name = f"channels {', '.join(map(str, worst.tolist()))} of that output"
        example.expected, example.got = (_grid(name, each[worst], _MOST_RESULTS) for each in (expected, got))
    return example


def _reach_map(model: ScannedModel, law: Law, finding: ScanFinding) -> ReachMap | None:
    maps = finding.reach
    if maps is None and finding.breach and finding.breach.contrast.stream is not None and not finding.error:
        wider = _found_again(model, law, finding, _cut(model.size, 2, _MAP_LENGTH)) or finding
        with suppress(Exception):  # the finding stands without its picture
            maps = reach_maps(copy(model.tracer), wider.breach) if wider.breach else None
    if maps is None or maps[0].shape != maps[1].shape:
        return None
    # A few tokens past the first difference show its pattern, and leave room for both maps side by side.
    first = min((max(each) for each in (maps[0] != maps[1]).nonzero().tolist()), default=0)
    shown = min(max(first + _MAP_LENGTH // 2, _MAP_LENGTH), LONGEST_MAP)
    expected, got = (each[:shown, :shown].tolist() for each in maps)
    return ReachMap(expected, got) if expected != got else None


def _arguments(model: ScannedModel, batch: Batch) -> dict[str, Tensor]:
    given = model.interface.arguments(batch)
    return {
        model.interface.example.name(place): each for place, each in given.items() if isinstance(each, Tensor)
    }


def _grid(name: str, tensor: Tensor, most: int) -> Grid:
    numbers = tensor.flatten()[:most].cpu().double()
    values: list[Number] = [x if abs(x) < torch.inf else str(x) for x in numbers.tolist()]  # type: ignore[misc]
    return Grid(name, [], list(tensor.shape), values, tensor.dtype == torch.bool)
