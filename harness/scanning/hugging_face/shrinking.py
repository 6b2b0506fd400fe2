"""Shrinks a config to a tiny model that keeps one layer of each kind, and every variant of attention."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from boltons.iterutils import bucketize

from harness.scanning.hugging_face.models import WINDOW

VOCABULARY, HEADS, HEAD, SHORT_WINDOW = 128, 4, 16, 4
WIDTH = HEADS * HEAD
FEWEST_LAYERS = 3  # so that two right layers can outvote a faulty one
MOST_LAYERS = 100  # of a model whose depth cannot be cut
Table = dict[str, Any]

# The most that a key may be. The first pattern that matches counts.
_ALWAYS = {
    r"(?!type_).*vocab(_size.*)?": VOCABULARY,
    r"(?!.*top_k).*(intermediate_size.*|ffn_dim|ffn_hidden_size)|d_ff|dff|dim_ff|[nd]_inner|mlp_dim": WIDTH,
    r"feed_forward_size|hidden_dim": WIDTH,
    r"(num|n|moe_num)_(local_|routed_)?experts|zero_expert_num": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts|n_shared_experts": 2,
    r"n_group|topk_group|num_expert_group|num_codebooks": 1,
    r"max_source_positions": 16,
    r"index_topk": SHORT_WINDOW,
    WINDOW.pattern: SHORT_WINDOW,
    r"(mamba_)?chunk_size|mamba_d_state|(ssm_)?state_size": 8,
    r"hc_sinkhorn_iters|split_ngram_parts|depths": 2,
}
_HEADS = (
    r"(?!index)(.*_)?(attention_heads|n_heads?|num_heads)(_per_layer)?|linear_num_.*_heads|num_query_groups"
)
_SHARED_HEADS = r"(?!index|linear).*(key_value|kv)_heads"
_HEAD_WIDTH = r".*(head_dim|head_size)|d_kv|d_head|dim_head|kv_channels"
_WIDTH = (
    r"(.*_)?(hidden_size|embed_dim|embedding_size|embedding_dim)(_global|_per_layer_input)?|d_model|n_embd"
)
_WIDTH += r"|dim|emb_dim|word_embed_proj_dim|lru_width|d_latents|projection_dim|(projector|vision)_.*put_dim"
_NARROW = r".*(_rank|lowrank)|base_channels|num_filters|num_latents|prompt_length"
_POSITIONS = r"max_position_embeddings|n_positions|n_ctx|max_seq_len"
_DEPTH = r"num_hidden_layers|n_layers?|num_layers|depth"
_OTHER_DEPTH = (
    r"(num_)?(en|de)coder_layers|.*_num_hidden_layers|num_layers_per_stack|num_self_attends_per_block"
)
_OTHER_DEPTH += r"|num_(global_layers|blocks)|n_(input|output|recurrent)_layers"
_LAYER_NUMBERS = r".*_(idxs|ids|indices|indexes)|(moe|mlp_only|cross_attention|index)_layers"
_FIRST_LAYERS = r"first_k_dense_replace|num_dense_layers|max_window_layers|.*layer.*(start|end).*"
_LAST_LAYERS = r"num_kv_shared_layers"
_PERIOD = r".*layer_(period|freq|step|interval|group_size)|decoder_sparse_step|.*every_n_layers"
_SPECIAL_TOKEN = r"(pad|bos|eos|sep|cls|mask|decoder_start|forced_eos)_(token_id|index)"
# For configs whose defaults leave out what the model needs.
_UNSET = {"head_dim": HEAD, "num_key_value_heads": 2, "num_experts_per_tok": 2, "vocab_size": VOCABULARY}
_UNSET |= {"pad_token_id": 1, "mask_token_id": 3}
_UNSET |= {"n_routed_experts": 4, "num_experts": 4, "n_shared_experts": 1, "moe_intermediate_size": WIDTH}


@dataclass(frozen=True)
class Cut:
    """How far to shrink. Sizes may be tied in ways that only building the model shows."""

    widths: bool = True
    head_widths: bool = True
    fill: bool = False
    of_a_kind: int | None = 1  # how many layers of each kind to keep. None for all


def cuts_for(config: Any) -> Iterator[Cut]:
    """In the order to try. A model that is narrow already keeps its widths if it can."""
    cuts = [Cut(), Cut(head_widths=False), Cut(widths=False, head_widths=False)]
    width = _first(vars(config), "hidden_size|d_model|n_embd|dim")
    for cut in cuts[::-1] if width and width <= 2 * WIDTH else cuts:
        yield from (cut, replace(cut, fill=True))
    yield Cut(of_a_kind=2)  # layers may share their weights
    if _first(vars(config), _DEPTH) <= MOST_LAYERS:
        yield Cut(of_a_kind=None)


def shrunk(config: Any, cut: Cut) -> Table:
    """The keys for a new config. Going through the constructor lets derived settings follow."""
    old: Table = config.to_dict()
    old.pop("quantization_config", None)
    new = old | (_fewer_layers(config, old, cut.of_a_kind) if cut.of_a_kind and _first(old, _DEPTH) else {})
    for key, value in new.items():
        part = vars(config).get(key)
        if hasattr(part, "sub_configs"):
            new[key] = shrunk(part, cut)
        elif key == "per_layer_config" and value:
            new[key] = {
                n: {k: _smaller(k, v, old | own, cut) for k, v in own.items()} for n, own in value.items()
            }
        else:
            new[key] = _smaller(key, _UNSET.get(key) if value is None and cut.fill else value, old, cut)
    return new | _tied(old, new)


def _smaller(key: str, value: Any, old: Table, cut: Cut) -> Any:
    if isinstance(value, list) and not re.fullmatch(_LAYER_NUMBERS, key):
        smaller = [_smaller(key, each, old, cut) for each in value]
        # Each stage's heads must divide its width.
        return (
            [2 if each == 3 else each for each in smaller] if key == "num_heads" and cut.widths else smaller
        )
    if type(value) is not int:
        return value
    if re.fullmatch(_SPECIAL_TOKEN, key):
        return value if value < VOCABULARY else 2 if "eos" in key else 1
    heads = _first(old, "num_attention_heads|n_heads?|num_heads|(en|de)coder_attention_heads") or HEADS
    limits = _ALWAYS | ({_OTHER_DEPTH: FEWEST_LAYERS} if cut.of_a_kind else {})
    if cut.widths:
        width, hidden = WIDTH, _first(old, "hidden_size|d_model|n_embd|dim")
        if not cut.head_widths and hidden:
            width = hidden // heads * min(heads, HEADS)
        limits |= {_SHARED_HEADS: HEADS if value >= heads else 2 if min(heads, HEADS) % 2 == 0 else value}
        limits |= {_HEADS: HEADS, _WIDTH: width, _NARROW: HEAD}
        limits |= {} if old.get("rope_parameters") else {_POSITIONS: 512}
        if key == "image_size" and type(patch := old.get("patch_size")) is int:
            return min(value, 4 * patch << len(old.get("depths") or [1]) - 1)  # each stage halves it
        limits |= {"image_size": 64, "num_frames": 4}
    if cut.head_widths:
        limits |= {_HEAD_WIDTH: HEAD, "rotary_dim": HEAD // 2}
    return min(value, next((most for pattern, most in limits.items() if re.fullmatch(pattern, key)), value))


def _tied(old: Table, new: Table) -> Table:
    """Sizes that were a sum or a product of others stay so."""
    tied = {}
    if "qk_head_dim" in new and new.get("qk_nope_head_dim") is not None:
        tied["qk_head_dim"] = new["qk_nope_head_dim"] + new["qk_rope_head_dim"]
    for table in (new.get("per_layer_config") or {}).values():
        if "head_dim" in table and "qk_nope_head_dim" in table:
            table["head_dim"] = table["qk_nope_head_dim"] + (new | table)["qk_rope_head_dim"]
    for whole, part in (
        ("attention_hidden_size", "hidden_size"),
        ("num_hidden_layers", "num_layers_per_stack"),
    ):
        if old.get(whole) and old.get(part):
            tied[whole] = old[whole] // old[part] * new[part]
    if "attention_hidden_size" in tied:
        tied["attention_head_dim"] = tied["attention_hidden_size"] // new["num_attention_heads"]
    head_width = next((key for key in ("mamba_d_head", "mamba_headdim") if type(old.get(key)) is int), None)
    if head_width and (heads := _first(new, "mamba_n_heads|n_mamba_heads")):
        inner = new["mamba_expand"] * new["hidden_size"]
        tied |= {head_width: inner // heads} | ({"mamba_d_ssm": inner} if old.get("mamba_d_ssm") else {})
    for key in ("n_groups", "o_groups", "mamba_n_groups"):
        tied |= {key: min(new[key], 2)} if type(new.get(key)) is int and new != old else {}
    if "expand" in old and old.get("num_heads") and old.get("head_dim"):
        tied["head_dim"] = new["expand"] * new["hidden_size"] // new["num_heads"]
    if isinstance(parts := old.get("axial_pos_embds_dim"), list) and sum(parts) != new["hidden_size"]:
        tied["axial_pos_embds_dim"] = [each * new["hidden_size"] // sum(parts) for each in parts]
    return tied


def _fewer_layers(config: Any, old: Table, of_a_kind: int) -> Table:
    depth = _first(old, _DEPTH)
    lists = {key: value for key, value in old.items() if isinstance(value, list)}
    numbers = {k: v for k, v in lists.items() if re.fullmatch(_LAYER_NUMBERS, k) and "token" not in k}
    sources = {k: v for k, v in lists.items() if k.endswith("source_layers") and len(v) == depth}
    per_layer = {k: v for k, v in lists.items() if len(v) == depth and k not in numbers | sources}
    whole = {key: value for key, value in old.items() if type(value) is int}
    bounds = {key: value for key, value in whole.items() if re.fullmatch(_FIRST_LAYERS, key)}
    bounds |= {key: depth - value for key, value in whole.items() if re.fullmatch(_LAST_LAYERS, key)}
    own = {int(n): table for n, table in (old.get("per_layer_config") or {}).items()}

    def kind(n: int) -> str:
        told = [each[n] for each in per_layer.values() if len(set(map(str, each))) <= 4]
        told += [n in each for each in numbers.values()] + [each[n] == n for each in sources.values()]
        return str([*told, *(n < each for each in bounds.values()), own.get(n)])

    kinds = [kind(n) for n in range(depth)]
    keep = {n for alike in bucketize(range(depth), kinds.__getitem__).values() for n in alike[:of_a_kind]}
    keep |= {each[n] for each in sources.values() for n in keep}
    # A kind that follows from a layer's number needs every layer before it.
    first = [value for key, value in whole.items() if re.fullmatch(_PERIOD, key) and "layer_types" not in old]
    derived = getattr(config, "layer_types", None) if not old.get("layer_types") else None
    first = [max(map(derived.index, derived)) + 1] if derived and len(set(derived)) > 1 else first
    keep |= set(range(min(max(first, default=0), depth)))
    commonest = Counter(kinds).most_common(1)[0][0]
    for n in sorted(range(depth), key=lambda n: kinds[n] != commonest):
        keep |= {n} if len(keep) < FEWEST_LAYERS or depth <= FEWEST_LAYERS + 1 else set()
    kept = sorted(keep)
    new: Table = {
        key: len(kept) for key, value in whole.items() if re.fullmatch(_DEPTH, key) and value == depth
    }
    new |= {key: [value[n] for n in kept] for key, value in per_layer.items()}
    new |= {key: [kept.index(n) for n in value if n in keep] for key, value in numbers.items()}
    new |= {
        key: [kept.index(value[n]) if value[n] in keep else 0 for n in kept] for key, value in sources.items()
    }
    for key, bound in bounds.items():
        before = sum(n < bound for n in kept)
        new[key] = len(kept) - before if re.fullmatch(_LAST_LAYERS, key) else before if bound >= 0 else bound
    if own:
        new["per_layer_config"] = {kept.index(n): table for n, table in own.items() if n in keep}
    if "attention_types" in lists and "attention_layers" in new:
        new["attention_types"] = [[new["attention_layers"], 1]]
    return new


def _first(table: Table, pattern: str) -> int:
    """The first whole number under a key that matches, or 0."""
    return next((v for key, v in table.items() if type(v) is int and re.fullmatch(pattern, key)), 0)


def changes(old: Table, new: Table, prefix: str = "") -> Iterator[str]:
    for key, after in new.items():
        before = old.get(key)
        if isinstance(before, dict) and isinstance(after, dict) and key != "per_layer_config":
            yield from changes(before, after, f"{prefix}{key}.")
        elif before != after and key != "transformers_version":
            is_long = isinstance(before, list | dict) or isinstance(after, list | dict)
            yield f"{prefix}{key} to match" if is_long else f"{prefix}{key} {before} to {after}"
