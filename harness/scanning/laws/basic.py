"""Laws that need no convention: finite results, determinism, independent rows, equal back ends."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness.scanning.contrasts import with_padding
from harness.scanning.hugging_face.models import other_backends, setting
from harness.scanning.inputs.batch import UNCOMPARED, Batch
from harness.scanning.law import Contrast, NotApplicableError, ScanFinding
from harness.scanning.laws.verdicts import (
    Verdict,
    against_siblings,
    broken_by,
    findings,
    hides_padding,
    named,
)
from harness.scanning.scanned import ScannedModel
from harness.scanning.tracing.watching import OUTPUT, Site


def finite(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    spoilt: list[Site] = []

    def note(site: Site, tensor: Tensor, _: Batch) -> None:
        if not tensor.is_nested and tensor.isnan().any():
            spoilt.append(site)

    model.tracer.run(batch, model.tracer.paths, note)
    model.tracer.comparisons += 1
    if OUTPUT in spoilt:
        path = model.tracer.owner(spoilt[0])
        yield ScanFinding("failed", (path,), f"NaN starts in {named(model, [path])}, with no padding.")


def determinism(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    def judge(path: str) -> Verdict:
        if dropout.is_active:
            return "failed", "Dropout is on in eval mode."
        return against_siblings(model, path, broken) or ("hazard", "It may sample by design.")

    model.random = set()
    broken = broken_by(model, [Contrast(batch, replace(batch, seed=1), "from one call to the next")])
    with _DropoutWatch() as dropout:
        if broken:
            model.interface.call(batch).run()
    model.random = set(broken)
    return findings(model, broken, judge)


class _DropoutWatch(TorchFunctionMode):
    is_active = False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name.startswith("dropout"):
            given = dict(zip(("input", "p", "training"), args, strict=False)) | kwargs
            self.is_active |= bool(given.get("p") and given.get("training", given.get("train")))
        elif name == "scaled_dot_product_attention":
            self.is_active |= bool(args[4] if len(args) > 4 else kwargs.get("dropout_p"))
        return func(*args, **kwargs)


def rows(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    def judge(path: str) -> Verdict:
        if path not in model.layers and any(setting(model.model, r".*capacity.*")):
            return "hazard", "The config gives its experts a capacity, which the rows share."
        return "failed", ""

    if len(batch.rows) < 2:
        raise NotApplicableError("the model takes only one row")
    return findings(model, broken_by(model, _row_contrasts(model, batch)), judge)


def _row_contrasts(model: ScannedModel, batch: Batch) -> Iterator[Contrast]:
    unlike, last = model.interface.unlike(batch), len(batch.rows) - 1
    padded = batch
    for stream in model.interface.padded_streams:
        padded = with_padding(padded, stream, model.sides(stream)[-1])
    for row in (0, last):
        others = batch.rows != row
        streams = tuple(
            own.changed(others[:, None].expand_as(own.real), other)
            for own, other in zip(batch.streams, unlike.streams, strict=True)
        )
        changed = replace(batch, streams=streams, rows=batch.rows.masked_fill(others, UNCOMPARED))
        yield Contrast(batch, changed, "when only the other rows are changed")
    yield Contrast(batch, batch.row(last), "when that row is given alone", optional=True)
    if padded.is_padded:
        for row in (0, last):
            alone = replace(padded.row(row), masked=True)
            yield Contrast(padded, alone, "when the rows that have other padding are left out", optional=True)


def backends(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    def judge(path: str) -> Verdict:
        if any(setting(model.model, "attn_logit_softcapping")) and not model.keepers(path, broken):
            return "hazard", "The config caps the scores, which scaled_dot_product_attention cannot do."
        return "failed", ""

    if not (names := other_backends(model.model)):
        raise NotApplicableError("the model has no other attention back end to switch to")
    sides = {stream: model.sides(stream)[-1] for stream in model.interface.padded_streams}
    batches = [
        batch,
        *(with_padding(batch, *each) for each in sides.items() if hides_padding(model, batch, *each)),
    ]
    stream = 0 if model.interface.sequences == 1 else None
    contrasts = (
        Contrast(each, replace(each, backend=name), f"with the back end {name}", stream=stream)
        for name in names
        for each in batches
    )
    broken = broken_by(model, contrasts)
    return findings(model, broken, judge)
