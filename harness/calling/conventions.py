"""Bindings for functions whose argument names show how they are called."""

from collections.abc import Mapping

from harness.calling.binding import Binding

_TORCH_OPTIONS = {
    "attn_mask": "torch_mask:B,H,T,S",
    "dropout_p": "0.0",
    "is_causal": "causal",
    "scale": "scale",
    "enable_gqa": "G > 1",
}


def torch_convention(function_name: str, required: Mapping[str, bool]) -> Binding | None:
    """For the names of torch's scaled_dot_product_attention. Any other argument is left at its default."""
    names = list(required)
    if not names and function_name.endswith("scaled_dot_product_attention"):
        names = ["query", "key", "value", *_TORCH_OPTIONS]  # a builtin shows no signature
    arrays = [name.lower() for name in names[:3]]
    optional = [name for name in names if name in _TORCH_OPTIONS]
    unknown = [name for name in names[3:] if name not in optional and required[name]]
    if unknown or arrays not in (["query", "key", "value"], ["q", "k", "v"]):
        return None
    heads = "Hkv" if "enable_gqa" in optional else "H"
    return Binding(
        family="sdpa",
        target=function_name,
        call=[
            "query:B,H,T,D",
            f"keys:B,{heads},S,D",
            f"values:B,{heads},S,Dv",
            *(f"{name}={_TORCH_OPTIONS[name]}" for name in optional),
        ],
        returns=["context:B,H,T,Dv"],
    )
