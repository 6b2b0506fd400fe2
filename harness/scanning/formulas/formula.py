"""What one attention computes, as blocks and their options, and as a line of text."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import isclose

import torch
from torch import Tensor

from harness.scanning.formulas.patterns import MaskPattern, fullest_row, read_bias, read_mask
from harness.scanning.formulas.rotations import Rotation
from harness.scanning.formulas.weighing import OTHER, SOFTMAX, Weighing, read_weighing
from harness.scanning.formulas.wiring import Branch, Merging, inputs_of, read_branch, read_merging
from harness.scanning.recording import Computation
from harness.scanning.recording.replaying import ReplayError
from harness.scanning.recording.tape import TracedOp

_MOST_SCORES = 2**24  # reading a layer takes a dozen float64 copies of them


@dataclass(eq=False)
class LayerFormula:
    """What could be read of a computation. What could not is None or empty, and is never held against it."""

    found: Computation
    tolerance: float  # relative, for constants that the layer keeps in its own dtype
    heads: int | None = None
    width: int | None = None
    queries: int = 0
    keys: int = 0
    cross: bool | None = None
    reads_its_keys: bool = False  # in place of values
    q: Branch = field(default_factory=Branch)
    k: Branch = field(default_factory=Branch)
    v: Branch = field(default_factory=Branch)
    merging: Merging = field(default_factory=Merging)
    weighing: Weighing = field(default_factory=lambda: Weighing(""))
    mask: MaskPattern | None = None
    visible: Tensor | None = None  # [T, S], in the row with the least padding
    bias: str = ""
    bias_values: Tensor | None = None

    @property
    def branches(self) -> dict[str, Branch]:
        return {"queries": self.q, "keys": self.k, "values": self.v}

    @property
    def kv_heads(self) -> int | None:
        return len(set(self.k.heads)) or None

    @property
    def scale(self) -> float | None:
        """Wherever it is applied: to the queries, the keys, the tables of RoPE or the scores."""
        if self.weighing.slope is None or self.q.gain is None or self.k.gain is None:
            return None
        return self.weighing.slope * self.q.gain * self.k.gain

    @property
    def rotation(self) -> Rotation | None:
        return self.q.rotation or self.k.rotation

    @property
    def has_softmax(self) -> bool:
        return self.weighing.rule == SOFTMAX and self.keys > 1

    @property
    def reach(self) -> tuple[int | None, int | None]:
        """The window and the chunk. Local layers often differ from global ones in other ways too."""
        return (self.mask.window, self.mask.chunk) if self.mask else (None, None)

    @property
    def output_projection(self) -> TracedOp | None:
        """None if it is outside the layer."""
        merging = self.found.merging
        return merging if merging and self.found.layer_call in merging.stack else None

    @property
    def qk_norm(self) -> str:
        names = {(True, True): "QK-norm", (True, False): "Q-norm", (False, True): "K-norm"}
        return names.get((self.q.normed, self.k.normed), "")

    def has_scale(self, scale: float) -> bool:
        return self.scale is not None and isclose(self.scale, scale, rel_tol=self.tolerance)

    def line(self, window: int | None = None, scaling: str = "", base: float | None = None) -> str:
        """The arguments come from the config, for what a short input does not show."""
        if self.found.score_count > _MOST_SCORES:
            return "attention over too many tokens to be read"
        if self.heads is None:
            return f"{self.found.normaliser or 'unnormalised'} attention in a layout that could not be read"
        shape, _, reach = str(self.mask or "").partition(", ")
        grouped = f" over {self.kv_heads}" if self.kv_heads not in (None, self.heads) else ""
        rule, cap = self.weighing.rule, self.weighing.softcap
        parts = [
            "cross" if self.cross and shape in ("", "bidirectional") else shape,
            f"{self.heads} head{'s' * (self.heads > 1)}{grouped}",
            "additive scores" if self.found.form == "additive" else scale_text(self.scale, self.width),
            reach or (f"window {window} (by the config)" if window else ""),
            self.qk_norm,
            rotation_text(self.rotation, self.width, scaling, base) if self.rotation else "",
            self.bias,
            f"softcap {cap:.4g}" if cap else "",
            "sinks" if self.weighing.sinks else "",
            {SOFTMAX: "", OTHER: "weights of its own"}.get(rule, rule.replace("-", " ")),
        ]
        return ", ".join(filter(None, parts))


def read_formula(found: Computation) -> LayerFormula:
    # Under autocast, or with weights in half precision, some operand is coarse.
    coarse = any(
        each.data.element_size() < 4
        for each in (*found.operands, *found.op.inputs, *found.op.outputs)
        if each.data.is_floating_point()
    )
    formula = LayerFormula(found, 0.03 if coarse else 0.005)
    if found.score_count <= _MOST_SCORES:
        _read(formula)
        found.forget_layout()
    return formula


def _read(formula: LayerFormula) -> None:
    found = formula.found
    arranged = found.arranged
    if "q" not in arranged and not (found.form == "additive" and "scores" in arranged):
        return
    batch, formula.heads, formula.queries, _ = arranged["output"].index.shape
    formula.keys = arranged["v"].index.shape[2]
    formula.merging = read_merging(found)
    if "q" in arranged:
        formula.width = arranged["q"].index.shape[-1]
        formula.q, formula.k, formula.v = (read_branch(found, name, formula.tolerance) for name in "qkv")
        if formula.k.projections:  # or else the keys may be an earlier layer's
            formula.cross = inputs_of(found, "q").isdisjoint(inputs_of(found, "k"))
            keys, values = arranged["k"].take(), arranged["v"].take()
            formula.reads_its_keys = bool(keys.any()) and torch.equal(keys, values)
    with suppress(ReplayError):
        shape = torch.Size((batch, formula.heads, formula.queries, formula.keys))
        formula.weighing = read_weighing(found, shape)
    if (visible := formula.weighing.visible) is not None:
        row = fullest_row(visible)
        formula.mask, formula.visible = read_mask(visible[row]), visible[row].any(0)
        if (bias := formula.weighing.bias) is not None:
            formula.bias, formula.bias_values = read_bias(bias[row], visible[row], formula.tolerance)
        formula.weighing = replace(formula.weighing, visible=None, bias=None)  # they are large


def scale_text(scale: float | None, width: int | None) -> str:
    if scale is None or width is None:
        return ""
    known = {1.0: "1", width**-0.5: f"1/sqrt({width})", 1 / width: f"1/{width}", width**0.5: f"sqrt({width})"}
    return "scale " + next(
        (text for each, text in known.items() if isclose(scale, each, rel_tol=2e-3)), f"{scale:.4g}"
    )


def rotation_text(rotation: Rotation, width: int | None, scaling: str = "", base: float | None = None) -> str:
    if not rotation.layout:
        return "channels that vary with the position"
    text = f"RoPE {rotation.layout}" + (f" on {rotation.width} of {width}" if rotation.width != width else "")
    if rotation.frequencies is None:
        return f"{text}, at positions of its own"
    if base is None and (base := rotation.base) is not None:
        base, speeds = float(f"{base:.3g}"), rotation.frequencies.abs().sort(descending=True).values
        plain = base ** -(torch.arange(len(speeds)) / len(speeds)).double()
        scaling = "" if torch.allclose(speeds, plain, rtol=0.03, atol=0) else "scaled"
    backwards = "reversed" if (rotation.frequencies < 0).all() else ""
    return ", ".join(filter(None, [text, f"base {base:.10g}" if base else "", scaling, backwards]))
