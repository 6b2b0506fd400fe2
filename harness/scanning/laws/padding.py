"""Neither what the padding holds nor how much there is of it changes a real token."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from harness.scanning.contrasts import mask_left_out, padding_changed, with_padding
from harness.scanning.conventions import followers
from harness.scanning.inputs.batch import Batch, Side, Whole
from harness.scanning.inputs.masks import MASK_NAME
from harness.scanning.law import Contrast, NotApplicableError, ScanFinding
from harness.scanning.laws.verdicts import Broken, Verdict, against_siblings, broken_by, findings, named
from harness.scanning.recording.replaying import ReplayError
from harness.scanning.scanned import ScannedModel, recorded
from harness.scanning.tracing.watching import Site

_READ = 1e-4  # a weight above this is not rounding


def padding(side: Side, model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    streams = [each for each in _padded_streams(model) if side in model.sides(each)]
    if not streams:
        raise NotApplicableError("the model takes lengths, which cannot say that")
    model.tracer.empty_rows.clear()
    for stream in streams:
        broken = broken_by(model, [_contrast(model, batch, stream, side)])
        yield from findings(model, broken, partial(_judge, model, batch, stream, side, broken))
    if empty := [each for each in model.layers if each in model.tracer.empty_rows]:
        message = (
            f"A padded token that has no key to read gets NaN in {named(model, empty)}. "
            "A later layer spreads that to the real tokens, since 0 times NaN is NaN."
        )
        yield ScanFinding("hazard", tuple(empty), message)


def _padded_streams(model: ScannedModel) -> list[int]:
    if not (streams := model.interface.padded_streams):
        raise NotApplicableError("the model takes no padding mask")
    return streams


def _contrast(model: ScannedModel, batch: Batch, stream: int, side: Side) -> Contrast:
    contrast = padding_changed(model.interface, batch, stream, side)
    if side == "left":
        return replace(contrast, optional=True)
    # A causal model's summary is its last token, which is padding here.
    whole = Whole.NONE if stream in model.causal else Whole.POOLED
    return replace(contrast, other=replace(contrast.other, whole=whole))


def _judge(model: ScannedModel, batch: Batch, stream: int, side: Side, broken: Broken, path: str) -> Verdict:
    is_layer = path in model.layers
    if is_layer and (keepers := model.keepers(path, broken)):
        if verdict := against_siblings(model, path, broken):
            return verdict
        if _weighs_padding(model, broken[path].contrast, path):
            return "failed", f"It gives weight to padded keys, which {named(model, keepers[:1])} does not."
    masks = [each for each in model.interface.masks if each.stream == stream and each.pads]
    is_sure = stream not in model.interface.by_pad_id and any(each.is_plainly_padding for each in masks)
    takes_mask = any(
        map(MASK_NAME.search, inspect.signature(model.model.get_submodule(path).forward).parameters)
    )
    if is_sure and (is_layer or takes_mask) and not model.tracer.differs(mask_left_out(batch, stream, side)):
        return "failed", "The mask changes nothing."
    if not is_layer:
        return "hazard", "A convolution, a pooling or a recurrence may read padding by design."
    if not _weighs_padding(model, broken[path].contrast, path):
        return (
            "hazard",
            "It was not seen to weigh padded keys, so it may mix tokens in another way by design.",
        )
    other: Side = "left" if side == "right" else "right"
    can_tell = stream not in model.causal and other in model.sides(stream)
    if can_tell and path not in broken_by(model, [_contrast(model, batch, stream, other)]):
        return "hazard", f"It takes padding only on the {other}."
    if is_sure or followers(model, stream):
        return "failed", "It gives weight to padded keys."
    return "hazard", "No layer of its kind follows the mask, which may mean something other than padding."


def _weighs_padding(model: ScannedModel, contrast: Contrast, path: str) -> bool:
    assert contrast.stream is not None
    batch, queries = contrast.reference, model.tracer.stream_of(path)
    real = batch.streams[contrast.stream].real
    axes = model.tracer.axes.get(Site(path, 0))
    own = axes.own if axes and queries == contrast.stream else slice(None)
    for each in recorded(model.interface, batch).computations:
        with suppress(ReplayError):
            weights = each.tensor("weights") if each.layer == path else None
            weights = None if weights is None else weights[:, :, own, own]
            if weights is None or (len(weights), weights.shape[-1]) != real.shape:
                continue
            stray = weights.nan_to_num(0).abs().amax(1) * ~real[:, None]
            if queries is not None and stray.shape[1] == batch.streams[queries].length:
                stray = stray[batch.streams[queries].real]
            if stray.max() > _READ:
                return True
    return False


def padding_amount(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    """Padding on the left moves absolute positions, so it is tried only where they can be passed."""

    def judge(path: str) -> Verdict:
        is_alone = path in model.layers and len(model.keepers(path, broken)) > 1
        if is_alone and (verdict := against_siblings(model, path, broken)):
            return verdict
        return None if path not in right else ("hazard", "Its results depend on the length of the batch.")

    streams = _padded_streams(model)
    right = broken_by(model, [_trimmed(batch, stream, "right") for stream in streams])
    shiftable = [n for n in streams if model.interface.positions and model.interface.sequences == 1]
    left = broken_by(model, [_trimmed(batch, n, "left") for n in shiftable if "left" in model.sides(n)])
    broken = left | right
    return findings(model, broken, judge)


def _trimmed(batch: Batch, stream: int, side: Side) -> Contrast:
    padded = replace(with_padding(batch, stream, side), positions=side == "left", cached=stream)
    row = padded.row(len(batch.rows) - 1)
    tokens = row.streams[stream]
    alone = row.having(stream, tokens[:, tokens.real[0]])
    return Contrast(padded, alone, f"when the padding on its {side} is cut off", optional=True)
