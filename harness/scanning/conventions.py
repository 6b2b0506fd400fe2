"""Learns from a model's behaviour how it is called: its sizes, its masks, and whether it is causal."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from harness.base.errors import UsageError
from harness.scanning.contrasts import future_changed, mask_left_out, padding_changed, with_padding
from harness.scanning.errors import described_with_line
from harness.scanning.hugging_face.models import WINDOW, setting
from harness.scanning.inputs.batch import BatchSize, Whole
from harness.scanning.inputs.example import ExampleCall, main_tensor
from harness.scanning.inputs.interface import ModelInterface
from harness.scanning.inputs.masks import MaskArgument
from harness.scanning.inputs.reading import pad_token, read_interfaces, unset_masks
from harness.scanning.law import Contrast
from harness.scanning.recording.computation import projected_from
from harness.scanning.scanned import ScannedModel, recorded
from harness.scanning.state import HALF
from harness.scanning.tracing.token_axes import find_axes
from harness.scanning.tracing.tracer import ModuleTracer

ROWS, SHORT, LONG, LONGEST = 3, 13, 37, 140
TOLERANCE, HALF_TOLERANCE = 2e-4, 0.05  # of a token's vector, in float32 and in half precision


def learn(example: ExampleCall, length: int = LONG) -> ScannedModel:
    interface, size = _fitting(example, length)
    recording = recorded(interface, interface.draw(size))
    found, layers = recording.computations, recording.layers
    if interface.positions and not interface.has_config:
        interface = replace(interface, slots=any(each.has_empty_slots for each in found))
    outer = [path for path in layers if not _is_inside(path, layers)]
    paths = [path for path, _ in example.model.named_modules() if not _is_inside(path, outer)]
    coarse = any(each.op.outputs[0].data.dtype in HALF for each in found)
    tracer = ModuleTracer(
        interface, outer, find_axes(interface, size, paths), HALF_TOLERANCE if coarse else TOLERANCE
    )
    cross = {each.layer for each in found if len(set(map(projected_from, each.operands))) != 1}
    if all(tracer.stream_of(each) is None for each in outer):  # learned queries read the tokens
        for site, axes in tracer.axes.items():
            if axes and site.module in cross and site.argument is None:
                tracer.axes[site] = replace(axes, whole=Whole.POOLED)
    model = ScannedModel(tracer, size, layers, cross)
    model.causal = {stream for stream in range(interface.sequences) if _is_causal(model, stream)}
    _learn_masks(model)
    return model


def _is_inside(path: str, layers: Sequence[str]) -> bool:
    """A model that attends in its own `forward` may still hold other layers."""
    return any(path.startswith(f"{each}.") if each else bool(path) and layers == [""] for each in layers)


def _fitting(example: ExampleCall, length: int) -> tuple[ModelInterface, BatchSize]:
    """The first reading of the example, and the first size, at which the model runs."""
    interfaces, problem = list(read_interfaces(example)), None
    tries = [(each, size) for sizes in zip(*(_sizes(i, length) for i in interfaces), strict=True)
             for each, size in zip(interfaces, sizes, strict=True)]  # fmt: skip
    for interface, size in tries:
        try:
            result = interface.call(interface.draw(size)).run()
        except Exception as error:
            problem = error
            continue
        if main_tensor(result) is None and not recorded(interface, interface.draw(size)).computations:
            raise UsageError("The model returns no tensor of real numbers. Scan the part of it that does.")
        return interface, size
    assert problem
    raise UsageError(
        f"The model runs on its example, but not on other values of the same shapes: "
        f"{described_with_line(problem)}. Wrap it in a module that takes only the tokens and their mask."
    )


def _sizes(interface: ModelInterface, length: int) -> Iterator[BatchSize]:
    """Long enough to pass a window, with a length of its own for each sequence. Then the example's sizes."""
    own = interface.example_size
    windows = [each for each in setting(interface.example.model, WINDOW) if type(each) is int]
    wanted = max([length, *(each + 5 for each in windows if each + 5 <= LONGEST)])
    wanted = max([wanted, *(min(each, LONGEST) for each in own.lengths)])
    # On a GPU, a position past the end of a table is an error that the process does not survive.
    if interface.columns[0].example.device.type != "cpu" and not interface.has_config:
        wanted = min(own.lengths, default=wanted)
    for rows in (ROWS, 2, own.rows):
        for longest in (wanted, min(wanted, SHORT)):
            yield BatchSize(rows, tuple(max(longest - 2 * n, 1) for n in range(interface.sequences)))
        yield own._replace(rows=rows)


def _is_causal(model: ScannedModel, stream: int) -> bool:
    """Whether at least half of its self-attention layers hide the future."""
    batch, tracer = model.interface.draw(model.size), model.tracer
    if batch.streams[stream].length < 2:
        return False
    contrast = future_changed(model.interface, batch, stream, batch.streams[stream].length // 2)
    own = {each for each in tracer.layers if tracer.stream_of(each) == stream} - model.cross
    broken = {each.module for each in tracer.breaches(contrast)}
    return len(own - broken) >= len(own & broken) if own else tracer.stream_of("") == stream and not broken


def _learn_masks(model: ScannedModel) -> None:
    """Of each mask's possible forms, takes the one that most layers follow."""
    tracer = model.tracer
    for mask in [each for each in model.interface.masks if each.pads and each.inverted() != each]:
        others = [each for each in model.interface.masks if each is not mask]
        _choose(model, others, [mask, mask.inverted()])
    for forms in unset_masks(model.interface):
        _choose(model, model.interface.masks, forms)
    before = model.interface
    streams = {each.stream for each in before.columns if each.vocabulary and not each.tokenless}
    if unmasked := tuple(n for n in streams if n not in before.padded_streams or not _mask_counts(model, n)):
        tracer.interface = replace(before, pad_id=pad_token(before.example), by_pad_id=unmasked)
        followed = tuple(stream for stream in unmasked if followers(model, stream))
        tracer.interface = replace(tracer.interface, by_pad_id=followed) if followed else before
    tracer.empty_rows.clear()


def _choose(model: ScannedModel, others: Sequence[MaskArgument], forms: Sequence[MaskArgument]) -> None:
    tracer, before, scores = model.tracer, model.interface, {}
    for form in forms:
        tracer.interface = before.with_masks(*others, form)
        if before.has_config and form.is_plainly_padding:  # transformers has one convention
            return
        with suppress(Exception):
            batch = tracer.interface.draw(model.size)
            tracer.interface.call(
                with_padding(batch, form.stream, side := model.sides(form.stream)[-1])
            ).run()
            neutral = not tracer.differs(Contrast(batch, replace(batch, masked=True), ""))
            count = followers(model, form.stream)
            if count or neutral or form.is_plainly_padding:
                scores[form] = count, neutral
            if (
                count
                and neutral
                and not tracer.differs(padding_changed(tracer.interface, batch, form.stream, side))
            ):
                break
    if scores:
        tracer.interface = before.with_masks(*others, max(scores, key=lambda each: scores[each]))
    elif not forms[0].optional or forms[0].is_plainly_padding:  # the laws of padding will say what it raises
        tracer.interface = before.with_masks(*others, forms[0])
    else:
        tracer.interface = before
        name = before.example.name(forms[0].place)
        model.not_tested.append(f"`{name}`, whose form is not known. Pass one in the example inputs")


def followers(model: ScannedModel, stream: int) -> int:
    """How many layers do not read padding, on either side. A causal one cannot read any on the right."""
    interface, tracer, count = model.interface, model.tracer, 0
    readers = [each for each in tracer.layers if tracer.sees(each)]
    for side in model.sides(stream):
        if side == "right" and stream in model.causal:
            continue
        with suppress(Exception):
            batch = interface.draw(model.size)
            contrast = padding_changed(interface, batch, stream, side)
            # A layer with one result for a whole row is compared only where that result is no padding.
            whole = Whole.POOLED if side == "right" else Whole.NONE
            contrast = replace(contrast, other=replace(contrast.other, whole=whole))
            broken = {each.module for each in tracer.breaches(contrast)}
            seen = [each for each in readers if side == "right" or tracer.stream_of(each) is not None]
            own = [each for each in seen if (tracer.stream_of(each) == stream) != (each in model.cross)]
            count += sum(each not in broken for each in own) if own else not broken
    return count


def _mask_counts(model: ScannedModel, stream: int) -> bool:
    try:
        batch = model.interface.draw(model.size)
        return model.tracer.differs(mask_left_out(batch, stream, model.sides(stream)[-1]))
    except Exception:
        return True
