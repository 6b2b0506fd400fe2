"""Binds tests/fixtures/families/scored.py, with any of its variants on."""

import json

from support import FIXTURES, edited, write

SCORED = FIXTURES / "families" / "scored.py"
# For each family: the function, its first arguments, its options, and its results.
FORMS = {
    "sdpa": (
        "attention",
        ["query:B,H,T,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,Dv", "causal=causal"],
        ['align = "bottom_right"'],
        ["context:B,H,T,Dv", "lse:B,H,T"],
    ),
    "mha": (
        "multi_head",
        ["query:B,T,E", "Wq:H*D,E", "Wk:H*D,E", "Wv:H*D,E", "Wo:E,H*D", "H", "causal=causal"],
        [],
        ["output:B,T,E", "lse:B,H,T"],
    ),
    "decode": (
        "decode",
        ["query:B,H,S,D", "keys:B,Hkv,S,D", "values:B,Hkv,S,D", "past"],
        [],
        ["context:B,H,S,D", "lse:B,H,S", "past"],
    ),
}
# For each variant: its further arguments, and its options.
VARIANTS = {
    "softcap": (["cap=softcap"], []),
    "alibi": (["alibi=True"], ["alibi = true"]),
    "slopes": (["slopes=alibi_slopes:H"], []),
    "buckets": (["table=relative_bias:N,H", "limit=max_distance"], []),
    "sinks": (["sinks=sinks:H"], []),
    "qk_norm": (["q_gain=q_gain:D", "k_gain=k_gain:D", "eps=norm_eps"], ['qk_norm = "head"']),
    "lse": ([], []),
}


def bound(folder, family, variants, *edits, more=""):
    function, call, options, returns = FORMS[family]
    for arguments, settings in map(VARIANTS.get, variants.split()):
        call, options = call + arguments, options + settings
    returns = [entry if "lse" in variants or "lse" not in entry else "_" for entry in returns]
    write(folder / SCORED.name, edited(SCORED.read_text(), *edits))
    lines = [f'family = "{family}"', f'target = "{SCORED.name}:{function}"', f"call = {json.dumps(call)}"]
    lines += [f"returns = {json.dumps(returns)}", more, "[options]", *options]
    return write(folder / "scored.toml", "\n".join(lines))
