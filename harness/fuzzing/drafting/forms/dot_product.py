"""The forms of `mha`, `sdpa` and `decode`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from harness.fuzzing.drafting.forms.form import CAUSAL, SOFTMAX, TURNS, Form

_ROPE = {"rope": ("none", "interleaved", "half")}
_PAIRS = ("T,S", "B,1,1,S", "B,1,T,S", "B,T,S", "B,S", "B,1,S", "B,H,T,S", "1,1,T,S", "B*H,T,S")
_ONE_HEAD = ("B,T,S", "B,1,S", "T,S", "B,S")
_QKV = ("Wq", "Wk", "Wv")
_SQUARE = "the code runs only with as many queries as keys. If it should take any, that is a bug"


def _mha() -> Iterator[Form]:
    for form in _mha_without_rope():
        yield form
        positions = ("positions:B,T", "positions:T", "positions:1,T")
        settled = {**form.settled, "rope": ("interleaved", "half")}
        yield replace(
            form, evidence=TURNS, extras=form.extras + positions, settled=settled, rarity=form.rarity + 0.1
        )


def _mha_without_rope() -> Iterator[Form]:
    sources = [("query", "keys", "values"), ("query",), ("query", "keys")]
    for names, layers, time_major in product(sources, [(*_QKV, "Wo"), _QKV], (False, True)):
        source = "S" if names[1:] else "T"
        queries, keys = (f"{axis},B" if time_major else f"B,{axis}" for axis in ("T", source))
        form = Form(
            "mha",
            tuple(f"{name}:{queries if name == 'query' else keys},E" for name in names),
            (f"output:{queries},E", f"context:{queries},H*D", f"weights:B,H,T,{source}"),
            SOFTMAX,
            numbers=("E", "H", "D"),
            masks=tuple(axes.replace("S", source) for axes in _PAIRS),
            sizes={"E": "H * D"},
            layers=layers,
            settled=CAUSAL,
            rarity=1.5 * time_major,
        )
        form = replace(form, results=(*form.results, f"weights:B*H,T,{source}", "context:B,H,T,D"))
        yield form
        if time_major:
            continue
        if names[1:]:
            yield replace(form, sizes={**form.sizes, "T": "S"}, rarity=2.0, doubt=_SQUARE)
        yield replace(
            form,
            results=("output:B,T,E", "context:B,T,D", f"weights:B,T,{source}"),
            numbers=("E", "D"),
            masks=tuple(axes.replace("S", source) for axes in _ONE_HEAD),
            sizes={"H": 1},
            built_from=("E", "D"),
            rarity=1.0,
        )
        for turned in (False, True):  # a function that is given the weights
            weights = [f"{n}:{'E,H*D' if turned != (n == 'Wo') else 'H*D,E'}" for n in layers]
            biases = tuple(f"b_{n[1]}:{'E' if n == 'Wo' else 'H*D'}" for n in layers)
            yield replace(
                form, arrays=(*form.arrays, *weights), extras=biases, layers=(), rarity=0.3 * turned
            )


def _sdpa() -> Iterator[Form]:
    leading = {
        "B,H,{}": ("B,1,T,S", *(axes for axes in _PAIRS if axes != "B,1,T,S")),
        "B,{}": _ONE_HEAD,
        "...,{}": ("...,T,S", "T,S", "...,1,S", "...,S"),
        "B,...,H,{}": ("B,...,H,T,S", "T,S"),
        "{}": ("T,S",),
        "B,{},H": _PAIRS,
    }
    for rank, (axes, masks) in enumerate(leading.items()):
        queries, keys = axes.format("T"), axes.format("S")
        pairs = f"weights:{queries.replace('T,H', 'H,T')},S"
        for width in ("Dv", "D"):
            form = Form(
                "sdpa",
                (f"query:{queries},D", f"keys:{keys},D", f"values:{keys},{width}"),
                (f"context:{queries},{width}", pairs),
                SOFTMAX,
                numbers=("D",),
                masks=masks,
                settled=CAUSAL,
                rarity=0.15 * rank + (width == "D"),
            )
            yield form
        yield replace(form, sizes={"T": "S"}, rarity=form.rarity + 1, doubt=_SQUARE)
        if "H" in axes and "..." not in axes:
            grouped = (form.arrays[0], *(entry.replace("H", "Hkv") for entry in form.arrays[1:]))
            yield replace(form, arrays=grouped, evidence=r"repeat|group|gqa", rarity=0.15 * rank - 0.1)


def _decode() -> Iterator[Form]:
    for layers, grouped in product([(*_QKV, "Wo"), _QKV], (False, True)):
        yield Form(
            "decode",
            ("x:B,S,E",),
            ("output:B,S,E", "context:B,S,H*D"),
            "cache|past",
            numbers=("E", "H", *["Hkv"] * grouped, "D"),
            extras=("positions:B,S", "positions:S"),
            sizes={"E": "H * D"} | ({} if grouped else {"G": 1}),
            layers=layers,
            settled=_ROPE,
            rarity=0.1 * grouped,
        )


FORMS = [*_mha(), *_sdpa(), *_decode()]
