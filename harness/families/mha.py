"""Multi-head attention, with its projections."""

from harness.calling.binding import Binding
from harness.families.family import Family, folder_of
from harness.properties.dot_product_stages import MHA_STAGES
from harness.properties.mha import CHECKS, THEORY

_LAYERS = THEORY.signature.parameters

FAMILY = Family(
    name="mha",
    summary="Multi-head attention: project, attend with each head, merge, and project again.",
    theory=THEORY,
    checks=CHECKS,
    stages=MHA_STAGES,
    references={flavour: folder_of("impls") / "mha" / f"on_{flavour}.py" for flavour in ("numpy", "torch")},
    mutated=("numpy",),
    binding=Binding(
        family="mha",
        target="attend",
        call=[
            "query:B,T,E",
            "keys:B,S,Dk",
            "values:B,S,Dv",
            "keep_mask:B,S",
            "keep_mask:B,H,T,S",
            "bias:B,H,T,S",
            *("causal", "align", "scale", "dropout"),
            *(f"{name}={name}:{','.join(axes)}" for name, axes in _LAYERS.items()),
        ],
        returns=["output:B,T,E", "context:B,H,T,D", "weights:B,H,T,S"],
        backward="backward",
    ),
    mutants=folder_of("mutants") / "mha",
)
