"""Scaled dot-product attention, on heads that are already split."""

from harness.calling.conventions import BINDING, torch_convention
from harness.families.family import Family, folder_of
from harness.properties.dot_product_stages import SDPA_STAGES
from harness.properties.sdpa import CHECKS, THEORY

_IMPLS = folder_of("impls") / "sdpa"

FAMILY = Family(
    name="sdpa",
    summary="Scaled dot-product attention: softmax(q . k / sqrt(D)) v, with masks and grouped heads.",
    theory=THEORY,
    checks=CHECKS,
    stages=SDPA_STAGES,
    references={
        "numpy": _IMPLS / "on_numpy.py",
        "tiled": _IMPLS / "on_tiles.py",
        "torch": _IMPLS / "on_torch.py",
    },
    mutated=("numpy", "tiled"),
    binding=BINDING,
    mutants=folder_of("mutants") / "sdpa",
    convention=torch_convention,
)
