"""Bindings for functions with the argument names of flash-attention 2."""

from collections.abc import Mapping

from harness.calling.binding import Binding
from harness.spec import Scalar, ragged
from harness.spec.ragged import EVEN, INDEXED, LEFTPAD, OFF, PAGED, RAGGED, WHOLE

Options = dict[str, Scalar | list[Scalar]]

_OWN_NAMES = {"softmax_scale", "window_size", "cu_seqlens_q", "k_cache", "cache_seqlens", "block_table"}
_TORCH_NAMES = {"attn_mask", "is_causal", "scale", "enable_gqa"}
_PAGE_SIZES: list[Scalar] = [256, 512]  # the library takes only multiples of 256
_RETURNS_LSE = ("return_attn_probs", "return_softmax_lse")
_SIDE = "-1 if {0} is None else {0}"
_COMMON = {
    "dropout_p": "0.0",
    "softmax_scale": "scale",
    "causal": "causal",
    "window_size": f"({_SIDE.format('window_left')}, {_SIDE.format('window_right')})",
    "softcap": "softcap or 0.0",
    "alibi_slopes": "alibi_slopes:B,H",
    "deterministic": "False",
    **dict.fromkeys(_RETURNS_LSE, ragged.WITH_LSE),
}
_OF_VARLEN = {n: n for n in ("cu_seqlens_q", "cu_seqlens_k", "max_seqlen_q", "max_seqlen_k", "block_table")}
_OF_KVCACHE = {
    **{name: name for name in (*ragged.CACHE_VARIABLES, ragged.NUM_SPLITS) if not name.startswith("new_")},
    "k": "new_keys",
    "v": "new_values",
    "rotary_interleaved": f"{ragged.CACHE_ROPE} != 'half'",
}


def flash_convention(function_name: str, required: Mapping[str, bool]) -> Binding | None:
    """For `flash_attn_func`, `flash_attn_varlen_func` and `flash_attn_with_kvcache`, or a part of one."""
    arrays, further = list(required)[:3], dict(list(required.items())[3:])
    if arrays not in (["q", "k", "v"], ["q", "k_cache", "v_cache"]):
        return None
    if _OWN_NAMES.isdisjoint(required) or _TORCH_NAMES.intersection(required):
        return None
    options: Options = {"align": "bottom_right"}
    rows, keys, lse, known = "B,T", "B,S", "B,H,T", _COMMON
    if "cu_seqlens_q" in further:
        rows, keys, lse, known = "B*T", "B*S", "H,B*T", _COMMON | _OF_VARLEN
        options |= _varlen_options(further)
    elif "k_cache" in arrays or further.keys() & {"cache_seqlens", "block_table"}:
        known = _COMMON | _OF_KVCACHE
        options |= _kvcache_options(further)
    if any(is_required and name not in known for name, is_required in further.items()):
        return None
    if "alibi_slopes" in further:
        options[ragged.SLOPES_FORM] = _tried(further, "alibi_slopes", ["shared", "by_row"])
    has_lse = any(name in further for name in _RETURNS_LSE)
    return Binding(
        family="sdpa",
        target=function_name,
        call=[
            f"query:{rows},H,D",
            *(f"{name}:{keys},Hkv,D" for name in ("keys", "values")),
            *(f"{name}={known[name]}" for name in further if name in known),
        ],
        returns=[f"context:{rows},H,D", *[f"lse:{lse}"] * has_lse],
        constant=["lse"] * has_lse,
        options=options,
        more_queries="causal" in further,
    )


def _tried(further: Mapping[str, bool], name: str, values: list[Scalar]) -> list[Scalar]:
    """An argument is also passed as None if it has a default, and only so if the function lacks it."""
    return [OFF] * (not further.get(name)) + values * (name in further)


def _varlen_options(further: Mapping[str, bool]) -> Options:
    options: Options = {ragged.PACKED: [ragged.TOGETHER, *[ragged.APART] * ("cu_seqlens_k" in further)]}
    if "block_table" in further and "cu_seqlens_k" in further:
        options[ragged.KV_CACHE] = _tried(further, "block_table", [f"{RAGGED} {PAGED}"])
        options[ragged.PAGE_SIZE] = _PAGE_SIZES
    return options


def _kvcache_options(further: Mapping[str, bool]) -> Options:
    """Each form of a cache whose arguments the function has, and that gives it all that it requires."""
    forms = {
        RAGGED: {"cache_seqlens"},
        f"{RAGGED} {PAGED}": {"cache_seqlens", "block_table"},
        f"{RAGGED} {INDEXED}": {"cache_seqlens", "cache_batch_idx"},
        f"{RAGGED} {LEFTPAD}": {"cache_seqlens", "cache_leftpad"},
        f"{RAGGED} {INDEXED} {LEFTPAD}": {"cache_seqlens", "cache_batch_idx", "cache_leftpad"},
        WHOLE: set(),
    }
    if "cache_seqlens" not in further:
        forms |= {f"{WHOLE} {PAGED}": {"block_table"}, f"{WHOLE} {INDEXED}": {"cache_batch_idx"}}
    elif not further["cache_seqlens"]:
        forms[EVEN] = {"cache_seqlens"}
    if further.get("k"):
        del forms[WHOLE]
    needed = {name for names in forms.values() for name in names if further.get(name)}
    fitting: list[Scalar] = [form for form, names in forms.items() if needed <= names <= further.keys()]
    options: Options = {ragged.KV_CACHE: fitting or [RAGGED], ragged.PAGE_SIZE: _PAGE_SIZES[:1]}
    if "block_table" in further:
        options[ragged.PAGE_SIZE] = _PAGE_SIZES
    if further.keys() >= {"k", "v", "cache_seqlens"}:
        layouts: list[Scalar] = ["interleaved", *["half"] * ("rotary_interleaved" in further)]
        options[ragged.APPEND] = _tried(further, "k", ["each", "one"])
        options[ragged.CACHE_ROPE] = _tried(further, "rotary_cos", layouts)
    return options
