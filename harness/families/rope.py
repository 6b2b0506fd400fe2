"""Rotary position embedding."""

from harness.calling.binding import Binding
from harness.calling.rope_adapter import RopeAdapter
from harness.families.family import Family, folder_of
from harness.properties.rope import CHECKS
from harness.properties.rope.theory import THEORY

FAMILY = Family(
    name="rope",
    summary="Rotary position embedding: half and interleaved layouts, partial rotation, offsets.",
    theory=THEORY,
    checks=CHECKS,
    references={flavour: folder_of("impls") / "rope" / f"on_{flavour}.py" for flavour in ("numpy", "torch")},
    mutated=("numpy",),
    binding=Binding(
        target="rotate",
        call=[
            "x:B,H,S,D",
            "keys:B,Hkv,S,D",
            "Hkv",
            "positions=positions:B,S",
            *(f"{name}={name}" for name in ("offset", "layout", "base", "rotary_dim", "dtype")),
        ],
        returns=["rotated:B,H,S,D", "rotated_keys:B,Hkv,S,D"],
        options={"max_positions": 8192},  # float16 holds every position up to 2048
        dtypes=["float32", "float64", "float16"],
        backward="backward",
    ),
    mutants=folder_of("mutants") / "rope",
    adapter="harness.calling.rope_adapter:RopeAdapter",
    variables=RopeAdapter.variables,
)
