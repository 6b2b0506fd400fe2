"""Tokens that are fed through a cache get the results of one full pass."""

from collections.abc import Iterator
from dataclasses import replace

from harness.scanning.contrasts import with_padding
from harness.scanning.hugging_face.models import rope_follows_length
from harness.scanning.inputs.batch import Batch, Whole
from harness.scanning.law import Contrast, NotApplicableError, ScanFinding
from harness.scanning.laws.verdicts import Verdict, broken_by, findings, hides_padding
from harness.scanning.scanned import ScannedModel

STEPS = 4


def cache_steps(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    stream = _cached_stream(model)
    length = batch.streams[stream].length
    # Steps from the start fill a window's cache, and steps at the end overflow it.
    cuts = tuple(range(max(length - STEPS, 1), length))
    contrasts = [_contrast(batch, stream, cuts)]
    if length > STEPS + 1:
        early = batch.having(stream, batch.streams[stream][:, : STEPS + 2])
        contrasts.append(replace(_contrast(early, stream, tuple(range(1, STEPS + 2))), optional=True))
    if hides_padding(model, batch, stream, "left"):
        padded = replace(with_padding(batch, stream, "left"), positions=model.interface.sequences == 1)
        late = tuple(cut for cut in cuts if padded.streams[stream].real[:, cut - 1].all())
        contrasts += [replace(_contrast(padded, stream, late), optional=True)] if late else []
    for other in (each for each in model.interface.padded_streams if each != stream):
        contrasts.append(replace(_contrast(with_padding(batch, other, "right"), stream, cuts), optional=True))
    return _findings(model, contrasts)


def cache_chunks(model: ScannedModel, batch: Batch) -> Iterator[ScanFinding]:
    stream = _cached_stream(model)
    length = batch.streams[stream].length
    cuts = tuple(sorted({max(length // 4, 1), 2 * length // 3} & set(range(1, length - 1))))
    return _findings(
        model, [replace(_contrast(batch, stream, cuts), optional=True)] if cuts else [], in_chunks=True
    )


def _cached_stream(model: ScannedModel) -> int:
    interface = model.interface
    if not (interface.cache or interface.offset or interface.use_cache or interface.slots):
        raise NotApplicableError("the model takes no cache")
    if not model.layers:
        raise NotApplicableError("the model has no attention layer")
    shown = model.tracer.stream_of("")
    if not model.causal:
        raise NotApplicableError("the model is not causal, so no cache can equal its full pass")
    return shown if shown is not None and shown in model.causal else max(model.causal)


def _contrast(batch: Batch, stream: int, cuts: tuple[int, ...]) -> Contrast:
    ends = (*cuts, batch.streams[stream].length)
    sizes = " + ".join(str(end - start) for start, end in zip((0, *cuts), ends, strict=True))
    what = f"when the {'padded ' * batch.is_padded}tokens are fed through the cache as {sizes}"
    whole = replace(batch, cached=stream, whole=Whole.NONE)
    return Contrast(whole, replace(whole, cuts=cuts), what, stream=stream)


def _findings(
    model: ScannedModel, contrasts: list[Contrast], in_chunks: bool = False
) -> Iterator[ScanFinding]:
    def judge(path: str) -> Verdict:
        if rope_follows_length(model.model) and not model.keepers(path, broken):
            return "hazard", "The config's RoPE changes with the length, so cached keys differ by design."
        is_shared = path in model.layers and model.siblings(path) and not model.keepers(path, broken)
        if in_chunks and is_shared and not model.interface.has_config:
            return "hazard", "Every layer does so: the cache may be meant for one token at a time."
        return "failed", ""

    broken = broken_by(model, contrasts)
    return findings(model, broken, judge)
