"""Maps which token reaches which in one module, by disturbing its input a token at a time."""

import torch
from torch import Tensor

from harness.scanning.inputs.batch import Batch
from harness.scanning.law import Breach
from harness.scanning.tracing.tracer import ModuleTracer, relative_gaps
from harness.scanning.tracing.watching import Site

LONGEST_MAP = 40


def reach_maps(tracer: ModuleTracer, breach: Breach) -> tuple[Tensor, Tensor] | None:
    """The links that the law allows, and those that there are, as [queries, keys]."""
    contrast, queries = breach.contrast, tracer.stream_of(breach.module)
    if contrast.stream is None or queries is None or not breach.module:
        return None
    if max(each.length for each in contrast.other.streams) > LONGEST_MAP:
        return None
    got = _reach(tracer, contrast.other, breach, contrast.stream)
    if got is None:
        return None
    if contrast.allowed is None:
        expected = _reach(tracer, contrast.reference, breach, contrast.stream)
    else:
        expected = got & (contrast.allowed[breach.row] if contrast.allowed.ndim == 3 else contrast.allowed)
    return None if expected is None or expected.equal(got) else (expected, got)


def _reach(tracer: ModuleTracer, batch: Batch, breach: Breach, stream: int) -> Tensor | None:
    output = Site(breach.module, 0)

    def outputs(disturbed: int | None) -> list[Tensor]:
        parts = []

        def visit(site: Site, tensor: Tensor, fed: Batch) -> Tensor | None:
            axes = tracer.axes.get(site)
            if (
                site[:2] != output[:2]
                or not axes
                or (view := axes.arranged(copy := tensor.clone(), fed)) is None
            ):
                return None
            if site == output:
                parts.append(view[breach.row])
            elif axes.stream == stream and disturbed is not None:
                position = disturbed - (fed.start if stream == fed.cached else 0)
                if 0 <= position < view.shape[1]:
                    token = view[breach.row, position]
                    token += (
                        torch.arange(token.numel()).sin().view(token.shape).to(token) * token.abs().mean()
                    )
                    return copy
            return None

        tracer.run(batch, [breach.module], visit)
        return parts if tracer.stream_of(breach.module) == batch.cached else parts[:1]

    if not (plain := outputs(None)):
        return None
    keys = range(batch.streams[stream].length)
    gaps = torch.stack([relative_gaps(torch.cat(plain), torch.cat(outputs(key))) for key in keys], 1)
    real = batch.streams[tracer.stream_of(breach.module) or 0].real[breach.row]
    return (gaps > tracer.tolerance / 10) & real[:, None] if len(real) == len(gaps) else None
