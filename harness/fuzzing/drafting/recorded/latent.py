"""The sizes and the parameters of multi-head latent attention, which is laid out as in DeepSeek's models."""

from dataclasses import dataclass

from harness.scanning.formulas.formula import LayerFormula
from harness.scanning.formulas.wiring import weight_of
from harness.scanning.recording.products import is_projection, origins
from harness.scanning.recording.replaying import between
from harness.scanning.recording.tape import TracedOp


@dataclass(frozen=True)
class LatentLayout:
    """What the family `mla` needs besides the output's projection."""

    sizes: dict[str, int]
    parameters: dict[str, str]
    norm: list[TracedOp]  # the operations between the two projections of the keys


def latent_layout(formula: LayerFormula) -> LatentLayout | None:
    """None unless one matrix expands keys and values from a latent, which has the rotary key beside it."""
    q, v, rotation = formula.q, formula.v, formula.rotation
    if not (q.weight and v.weight and rotation and formula.width and len(formula.k.projections) == 2):
        return None
    if not (compressed := _compressed(formula, v.projections[0])):
        return None
    down, gain, norm = compressed
    sizes = {"D": formula.width - rotation.width, "Dr": rotation.width, "C": v.weight.data.shape[-1]}
    q_down, q_gain, _ = _compressed(formula, q.projections[0]) or ("", "", None)
    sizes["Dv"] = formula.found.arranged["v"].index.shape[-1]
    sizes |= {"Cq": q.weight.data.shape[-1]} if q_down else {}
    queries = f"{q.weight.parameter}.reshape(H, -1, {'Cq' if q_down else 'E'})"
    up = f"{v.weight.parameter}.reshape(H, -1, C)"
    parameters = {
        "Wdq": q_down,
        "q_latent_gain": q_gain,
        "Wq": f"{queries}[:, :D]",
        "Wqr": f"{queries}[:, D:]",
    }
    parameters |= {"Wdkv": f"{down}[:C]", "Wkr": f"{down}[C:]", "latent_gain": gain}
    parameters |= {"Wk": f"{up}[:, :D]", "Wv": f"{up}[:, D:]"}
    return LatentLayout(sizes, {name: path for name, path in parameters.items() if path}, norm)


def _compressed(formula: LayerFormula, expansion: TracedOp) -> tuple[str, str, list[TracedOp]] | None:
    """The weight that made this projection's input, the gain of the norm between them, and its operations."""
    latent, *others = origins(expansion.activation)
    op = latent.op
    if others or not (
        op and is_projection(op) and formula.found.layer_call in op.stack and (weight := weight_of(op))
    ):
        return None
    steps = between([latent], expansion.activation)
    gains = (each.parameter for step in steps for each in step.inputs)
    return weight.parameter, next(filter(None, gains), ""), steps
