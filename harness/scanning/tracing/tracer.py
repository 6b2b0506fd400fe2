"""Runs the two sides of a contrast, and finds each module whose input agrees and whose output does not."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from harness.scanning.inputs.batch import UNCOMPARED, Batch
from harness.scanning.inputs.interface import ModelInterface
from harness.scanning.law import Breach, Contrast
from harness.scanning.tracing.token_axes import TokenAxes
from harness.scanning.tracing.watching import OUTPUT, Site, Visit, watch

_MASKED = 1e9  # a logit beyond this stands for minus infinity, and says nothing of the others' size
_DILUTED = 0.1  # of the tolerance: a layer's fault is fainter at the model's output
_NOISE = 0.02  # of the tolerance: rounding beyond this is taken out, so that it cannot add up
Trace = dict[Site, Tensor]


@dataclass
class ModuleTracer:
    """A model whose tensors can be compared token by token."""

    interface: ModelInterface
    layers: Sequence[str]  # of attention. What lies inside one is not watched
    axes: dict[Site, TokenAxes | None]
    tolerance: float
    comparisons: int = 0  # contrasts in which something could be compared
    empty_rows: set[str] = field(default_factory=set)  # layers that gave NaN at padded tokens

    @cached_property
    def paths(self) -> list[str]:
        return list(dict.fromkeys(site.module for site in self.axes))

    def sees(self, module: str) -> bool:
        return self.axes.get(Site(module, 0)) is not None

    def stream_of(self, module: str) -> int | None:
        axes = self.axes.get(Site(module, 0))
        return axes.stream if axes else None

    def run(self, batch: Batch, paths: Collection[str], visit: Visit, inputs: bool = True) -> None:
        """NaN at a padded token is replaced by 0, or it would hide what the later layers do."""

        def visit_finite(site: Site, tensor: Tensor, fed: Batch) -> Tensor | None:
            mended = self._without_nan(site, tensor, fed) if padded and site.module in self.layers else None
            other = visit(site, tensor if mended is None else mended, fed)
            return mended if other is None else other

        padded = batch.is_padded
        watch(self.interface, batch, {*paths, *(self.layers if padded else ())}, visit_finite, inputs)

    def trace(self, batch: Batch, sites: Collection[Site]) -> Trace:
        found: Trace = {}

        def keep(site: Site, tensor: Tensor, _: Batch) -> None:
            if site in sites:
                found[site] = tensor.clone()

        inputs = any(site.argument is not None for site in sites)
        self.run(batch, {site.module for site in sites}, keep, inputs)
        return found

    def breaches(self, contrast: Contrast) -> list[Breach]:
        """The model is judged at its output. Its modules only say where a difference starts."""
        if not self.differs(contrast):
            return []
        everywhere = [site for site, axes in self.axes.items() if axes]
        found = self._compare(contrast, everywhere, mended=self.paths)
        blamed = {each.module for each in found} & set(self.layers)
        # Tensors elsewhere may differ harmlessly, as the angles of RoPE do when all positions shift.
        if blamed and any(each.module not in blamed for each in found) and not self.differs(contrast, blamed):
            return [each for each in found if each.module in blamed]
        return found

    def differs(self, contrast: Contrast, mended: Collection[str] = ()) -> bool:
        """A stream that the output does not show token by token is judged at its attention layers."""
        shown = self.stream_of("")
        outputs = [site for site, axes in self.axes.items() if axes and site.argument is None]
        hidden = [
            site
            for site in outputs
            if site.module in self.layers and (shown is None or self.stream_of(site.module) != shown)
        ]
        sites = [*hidden, *(site for site in outputs if site == OUTPUT or site.module in mended)]
        found = self._compare(contrast, sites, mended, _DILUTED)
        return any(each.module not in mended for each in found)

    def _compare(
        self, contrast: Contrast, sites: Sequence[Site], mended: Collection[str], share: float = 1.0
    ) -> list[Breach]:
        """A module in `mended` passes on the reference's values, so that later ones are judged alone."""
        reference, found = self.trace(contrast.reference, set(sites)), dict[str, Breach]()
        compared: set[Site] = set()

        def compare(site: Site, tensor: Tensor, fed: Batch) -> Tensor | None:
            if site not in reference or (axes := self.axes[site]) is None:
                return None
            theirs, ours = axes.arranged(reference[site], contrast.reference), axes.arranged(tensor, fed)
            labels = axes.labels(fed)
            rows, tokens = (labels != UNCOMPARED).nonzero().T
            if theirs is None or ours is None or theirs.shape[2:] != ours.shape[2:] or not len(rows):
                return None
            expected, got = theirs[fed.rows[rows], labels[rows, tokens]], ours[rows, tokens]
            gaps = relative_gaps(expected, got)
            compared.add(site)
            worst = int(gaps.argmax())
            if (gap := float(gaps[worst])) > self.tolerance * share:
                token = None if axes.stream is None else int(labels[rows[worst], tokens[worst]])
                breach = Breach(self.owner(site), contrast, gap, int(fed.rows[rows[worst]]), token)
                found.setdefault(breach.module, replace(breach, expected=expected[worst], got=got[worst]))
            if site.module not in mended or gap <= self.tolerance * _NOISE:
                return None
            view = axes.arranged(copy := tensor.clone(), fed)
            assert view is not None
            view[rows, tokens] = expected
            # Or a class token would carry the fault into later layers.
            for own, right in zip(axes.added(copy), axes.added(reference[site]), strict=True):
                own[rows] = right[fed.rows[rows]]
            return copy

        inputs = any(site.argument is not None for site in sites)
        self.run(contrast.other, {site.module for site in sites}, compare, inputs)
        self.comparisons += bool(compared and not mended)
        return list(found.values())

    def owner(self, site: Site) -> str:
        """Whose code made the tensor: an argument is its caller's."""
        path = site.module
        if site.argument is not None:
            path = path.rpartition(".")[0]
            while path and Site(path, 0) not in self.axes:
                path = path.rpartition(".")[0]
        return path

    def _without_nan(self, site: Site, tensor: Tensor, fed: Batch) -> Tensor | None:
        axes = self.axes.get(site)
        if site.argument is not None or not axes or axes.stream is None or not tensor.isnan().any():
            return None
        if (view := axes.arranged(copy := tensor.clone(), fed)) is None:
            return None
        padding = ~fed.streams[axes.stream].real
        if view[padding].isnan().any():
            self.empty_rows.add(site.module)
        view[padding] = view[padding].nan_to_num(0)
        return copy


def relative_gaps(expected: Tensor, got: Tensor) -> Tensor:
    """For each token, the norm of the difference over that of the vector. NaN equals only NaN."""
    expected, got = (each.reshape(len(each), -1).cpu().float() for each in (expected, got))
    same = (expected == got) | (expected.isnan() & got.isnan())
    if same.all():
        return torch.zeros(len(same))
    sizes = expected.where(expected.abs() < _MASKED, 0).norm(dim=1)
    gaps = (expected - got).masked_fill(same, 0).norm(dim=1) / sizes.clamp_min(sizes.median() + 1e-20)
    result: Tensor = gaps.nan_to_num(torch.inf, torch.inf)
    return result
