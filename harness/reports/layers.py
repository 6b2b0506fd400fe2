"""The layers of a scanned model as a table, with equal ones in one row."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from boltons.strutils import format_int_list

from harness.reports.model import LayerResult, ReachMap, ReportData

_NUMBER = re.compile(r"(?<![^.])(\d+)(?![^.])")
_LAST_NUMBER = re.compile(rf"{_NUMBER.pattern}(?!.*\.\d+(?![^.]))")


class LayerGroup(NamedTuple):
    """Layers whose paths differ in one number, and whose results are the same."""

    names: str  # as in "blocks.{0,2-5}.attn"
    status: str
    formula: str
    checks: str


def groups(layers: Sequence[LayerResult]) -> list[LayerGroup]:
    return min((_grouped(layers, number) for number in (_NUMBER, _LAST_NUMBER)), key=len)


def _grouped(layers: Sequence[LayerResult], number: re.Pattern[str]) -> list[LayerGroup]:
    numbers: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for layer in layers:
        before, *rest = number.split(layer.name, 1)
        checks = ", ".join(dict.fromkeys(each.partition(":")[0] for each in layer.checks))
        numbers[before, "".join(rest[1:]), layer.status, layer.formula, checks] += map(int, rest[:1])
    rows = []
    for (before, after, *result), found in numbers.items():
        middle = format_int_list(found) if len(found) < 2 else f"{{{format_int_list(found)}}}"
        rows.append(LayerGroup(f"{before}{middle}{after}" or "(the model itself)", *result))
    return rows


def summary(report: ReportData) -> str:
    failed = sum(layer.status == "failed" for layer in report.layers)
    count = f"{len(report.layers)} attention layer{'s' * (len(report.layers) != 1)}"
    return f"{failed} of {count} failed" if failed else count


def waivers(report: ReportData) -> list[str]:
    waived = (check for check in report.checks if check.waiver)
    return [
        f"Waived {each.id.partition(':')[0]} in {', '.join(each.layers) or 'the model'}: {each.waiver}"
        for each in waived
    ]


def marks(reach: ReachMap) -> dict[str, list[list[tuple[bool, bool]]]]:
    """For each map and each link: whether it is there, and whether the other map differs."""
    pairs = [list(zip(*rows, strict=False)) for rows in zip(reach.expected, reach.got, strict=False)]
    return {
        name: [[(pair[side], pair[0] != pair[1]) for pair in row] for row in pairs]
        for side, name in enumerate(("Expected", "Got"))
    }
