"""The binding of a JAX function that has the argument names of `jax.nn.dot_product_attention`."""

from collections.abc import Mapping

from harness.calling.binding import Binding

_ARGUMENTS = {
    "bias": "bias:B,H,T,S",
    "mask": "keep_mask:B,H,T,S",
    "scale": "scale",
    "is_causal": "causal",
    "key_value_seq_lengths": "lengths:B",
    "local_window_size": "window and window - 1",
}
_ONLY_IN_JAX = {"query_seq_lengths", "key_value_seq_lengths", "local_window_size", "implementation"}
_ONLY_IN_TORCH = {"attn_mask", "dropout_p", "enable_gqa"}


def jax_convention(function_name: str, required: Mapping[str, bool]) -> Binding | None:
    """`bias` and `mask` together show it too, as in Flax's function, which may not take grouped heads."""
    names = list(required)
    arrays, rest = [name.lower() for name in names[:3]], set(names[3:])
    is_in_full = bool(rest & _ONLY_IN_JAX)
    if arrays not in (["query", "key", "value"], ["q", "k", "v"]) or rest & _ONLY_IN_TORCH:
        return None
    if not (is_in_full or rest >= {"bias", "mask"}) or any(required[n] for n in rest - _ARGUMENTS.keys()):
        return None
    heads = "Hkv" if is_in_full else "H"
    return Binding(
        family="sdpa",
        target=function_name,
        call=[
            "query:B,T,H,D",
            f"keys:B,S,{heads},D",
            f"values:B,S,{heads},D",
            *(f"{name}={entry}" for name, entry in _ARGUMENTS.items() if name in rest),
        ],
        returns=["context:B,T,H,D"],
        optional=[n for n in ("mask", "key_value_seq_lengths") if n in rest and not required[n]],
    )
