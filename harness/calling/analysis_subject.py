"""Calls code that analyses attention weights, which often takes and returns Python's own lists and floats."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from harness.calling.call_entries import ArrayEntry, Entry
from harness.calling.call_spec import Call
from harness.calling.caller import Arguments
from harness.calling.local_subject import LocalSubject
from harness.calling.tensors import Tensors


class AnalysisSubject(LocalSubject):
    """An array that is written `as list` is a list of its slices along the first axis, one for each layer."""

    def arguments(self, call: Call, tensors: Tensors, scope: Mapping[str, Any]) -> Arguments:
        split = {entry: list(tensor) for entry, tensor in tensors.items() if _is_list(entry)}
        return super().arguments(call, tensors | split, scope)

    def returned_by(self, call: Call, tensors: Tensors, scope: Mapping[str, Any]) -> Any:
        returned = super().returned_by(call, tensors, scope)
        return (returned,) if len(call.results) == 1 and _is_list(call.results[0]) else returned

    def received(self, entry: Entry, value: Any, scope: dict[str, Any]) -> dict[str, Any]:
        if type(value) is float:
            value = self.backend.tensor(np.array(value), "float64")
        elif _is_list(entry) and isinstance(value, list | tuple):
            value = self.backend.joined([part[None] for part in value], 0)
        return super().received(entry, value, scope)


def _is_list(entry: Entry) -> bool:
    return isinstance(entry, ArrayEntry) and entry.cast == "list"
