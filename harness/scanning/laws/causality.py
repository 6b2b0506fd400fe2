"""No token reads a later one, in a model that is meant to be causal."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from harness.scanning.contrasts import future_changed, with_padding
from harness.scanning.hugging_face.models import generates
from harness.scanning.inputs.batch import Batch
from harness.scanning.law import Contrast, NotApplicableError, ScanFinding
from harness.scanning.laws.verdicts import Broken, Verdict, against_siblings, broken_by, findings, optional
from harness.scanning.scanned import ScannedModel


def causality(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    streams = [n for n in range(model.interface.sequences) if n in model.causal or _claims_it(model, n)]
    if not streams:
        raise NotApplicableError("the model reads in both directions")
    for stream in streams:
        broken = broken_by(model, _contrasts(model, batch, stream))
        yield from findings(model, broken, partial(_judge, model, stream, broken))


def _contrasts(model: ScannedModel, batch: Batch, stream: int) -> Iterator[Contrast]:
    interface, length = model.interface, batch.streams[stream].length
    # Neighbouring cuts, since a leak may stay inside a block of tokens.
    for start in sorted({1, length // 2, length // 2 + 1, length - 1} & set(range(1, length))):
        yield future_changed(interface, batch, stream, start)
    if stream in interface.padded_streams and length > 2:  # a mask may take the causal one's place
        padded = with_padding(batch, stream, "right")
        yield optional(future_changed(interface, padded, stream, length // 2))


def _judge(model: ScannedModel, stream: int, broken: Broken, path: str) -> Verdict:
    declared = _is_generated(model, stream)
    if path not in model.tracer.layers:
        watched = any(model.tracer.stream_of(each) == stream for each in model.tracer.layers)
        if stream in model.causal and (declared or _comes_before_attention(model, path)):
            return "failed", ""
        return ("failed", "") if declared and not watched else ("hazard", "")
    says, keepers = _says_causal(model, path), model.keepers(path, broken)
    outnumbered = len(keepers) > len(model.siblings(path)) - len(keepers) + 1
    may_fail = outnumbered or says is not False or not model.interface.has_config
    if may_fail and (verdict := against_siblings(model, path, broken)):
        return verdict
    if broken[path].contrast.reference.is_padded:
        return "failed", "It is causal only while no mask is given."
    if _is_given_a_triangle(model, stream) and path not in model.cross:
        return "failed", "The example inputs hold a causal mask."
    if (declared and (says or stream in model.causal)) or (says and keepers):
        return "failed", "The model says that it is causal."
    if _is_cached(model) and not (model.interface.masks and _reads_the_end(model, stream, path)):
        return "failed", "The model takes a cache, which only a causal one can use."
    if declared or _is_cached(model):
        return "hazard", "The model can generate text, yet reads both ways. That may be its design."
    return ("hazard", "Its name or its settings say that it is causal.") if says else None


def _claims_it(model: ScannedModel, stream: int) -> bool:
    own = [each for each in model.tracer.layers if model.tracer.stream_of(each) == stream]
    named = not model.interface.has_config and any(_says_causal(model, each) for each in own)
    return named or _is_cached(model) or _is_generated(model, stream) or _is_given_a_triangle(model, stream)


def _is_generated(model: ScannedModel, stream: int) -> bool:
    return generates(model.model) and model.tracer.stream_of("") == stream


def _is_cached(model: ScannedModel) -> bool:
    return bool(model.interface.cache) and not model.interface.has_config and model.interface.sequences == 1


def _reads_the_end(model: ScannedModel, stream: int, path: str) -> bool:
    """Whether the first token reads the last. The caller's mask may then be meant to hide the future."""
    batch = model.interface.draw(model.size)
    contrast = future_changed(model.interface, batch, stream, batch.streams[stream].length - 1)
    tokens = contrast.other.streams[stream]
    first = contrast.other.having(stream, tokens.comparing(tokens.labels == 0))
    return path in broken_by(model, [replace(contrast, other=first)])


def _is_given_a_triangle(model: ScannedModel, stream: int) -> bool:
    return any(each.causal and each.stream == stream and not each.optional for each in model.interface.masks)


def _says_causal(model: ScannedModel, path: str) -> bool | None:
    layer = model.model.get_submodule(path)
    flags = [each for name in ("is_causal", "causal") if type(each := getattr(layer, name, None)) is bool]
    return flags[0] if flags else type(layer).__name__.startswith("Causal") or None


def _comes_before_attention(model: ScannedModel, path: str) -> bool:
    order = [site.module for site in model.tracer.axes if site.argument is None]
    return path in order and any(each in model.tracer.layers for each in order[order.index(path) :])
