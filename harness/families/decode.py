"""Causal attention with a KV cache."""

from harness.calling.binding import Binding
from harness.calling.encodings.chunks import DecodeAdapter
from harness.families.family import Family, folder_of
from harness.properties.decode import CHECKS
from harness.properties.decode.theory import THEORY

_ARRAYS = THEORY.signature.inputs | THEORY.signature.parameters

FAMILY = Family(
    name="decode",
    summary="Causal attention with a KV cache, with optional RoPE, grouped heads and a window.",
    theory=THEORY,
    checks=CHECKS,
    references={
        flavour: folder_of("impls") / "decode" / f"on_{flavour}.py" for flavour in ("numpy", "torch")
    },
    mutated=("numpy",),
    binding=Binding(
        target="step",
        call=[
            "cache",
            *(f"{name}={name}:{','.join(axes)}" for name, axes in _ARRAYS.items()),
            "sizes=(B, S, H, Hkv, D, E)",
            "window=window",
            "scale=scale",
            "rotary=(rope, base, rotary_dim)",
        ],
        returns=["context:B,H,S,D", "output:B,S,E", "cache"],
        backward="backward",
    ),
    mutants=folder_of("mutants") / "decode",
    adapter="harness.calling.encodings.chunks:DecodeAdapter",
    variables=DecodeAdapter.variables,
)
