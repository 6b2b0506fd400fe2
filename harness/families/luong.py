"""Luong attention: dot, general and concat scores, and the attentional state."""

from harness.calling.binding import Binding
from harness.families.family import Family, folder_of
from harness.properties.luong import CHECKS, THEORY

_ARRAYS = THEORY.signature.inputs | THEORY.signature.parameters

FAMILY = Family(
    name="luong",
    summary="Luong attention: dot, general or concat scores, and the attentional state.",
    theory=THEORY,
    checks=CHECKS,
    references={flavour: folder_of("impls") / "luong" / f"on_{flavour}.py" for flavour in ("numpy", "torch")},
    mutated=("numpy",),
    binding=Binding(
        target="attend",
        call=[
            *(f"{name}={name}:{','.join(axes)}" for name, axes in _ARRAYS.items()),
            "mask=keep_mask:B,T,S",
            "score=score",
            "scale=scale",
            "widths=(A, Do)",
        ],
        returns=["weights:B,T,S", "context:B,T,Dv", "state:B,T,Do"],
        backward="backward",
    ),
    mutants=folder_of("mutants") / "luong",
)
