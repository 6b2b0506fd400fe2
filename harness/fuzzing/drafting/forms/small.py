"""The forms of what attention is built from: positions, softmax, a linear layer, masks and a cache."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from harness.fuzzing.drafting.forms.form import CAUSAL, SOFTMAX, TURNS, Form, Options


def _rope() -> Iterator[Form]:
    for rank, axes in enumerate(("B,H,S,D", "B,S,H,D", "B,S,D", "...,S,D", "S,D", "S,B,H,D")):
        rows = ("...,S", "S") if "..." in axes else ("B,S", "S") if "B" in axes else ("S",)
        form = Form(
            "rope",
            (f"x:{axes}",),
            (f"rotated:{axes}", f"rotated_keys:{axes}"),
            TURNS,
            numbers=("D", "S"),
            extras=tuple(f"positions:{each}" for each in rows),
            settled={"layout": ("half", "interleaved")},
            rarity=0.15 * rank,
        )
        yield form
        yield replace(form, arrays=(*form.arrays, f"keys:{axes}"))


def _sinusoidal() -> Iterator[Form]:
    tables = ("table:B,S,D", "table:S,D", "table:1,S,D", "table:S,1,D")
    settled: Options = {
        "layout": ("interleaved", "half"),
        "scale": (1.0, "sqrt(D)"),
        "endpoint": (False, True),
    }
    form = Form("sinusoidal", (), tables, TURNS, numbers=("S", "D"), settled=settled)
    yield form
    for rank, axes in enumerate(("B,S,D", "S,B,D", "S,D")):
        for results in ((f"output:{axes}",), tables):
            yield replace(form, arrays=(f"x:{axes}",), results=results, numbers=("D",), rarity=0.2 * rank)
    for axes in ("B,S", "S"):
        yield replace(form, arrays=(f"positions:{axes}",), numbers=("D",), rarity=0.5)


def _softmax() -> Iterator[Form]:
    for rank, axes in enumerate(("...,S,...", "...,S", "B,S", "B,R,S", "S,...", "S")):
        masks = {"B,S": ("B,S",), "B,R,S": ("B,1,S", "B,S"), "...,S": ("...,S",)}.get(axes, ())
        form = Form("softmax", (f"x:{axes}",), (f"weights:{axes}",), SOFTMAX, ("axis",), masks=masks)
        yield replace(form, rarity=0.1 * rank)
        yield replace(form, results=(f"log_weights:{axes}",), evidence="log_?softmax", rarity=0.1 * rank)


def _linear() -> Iterator[Form]:
    named = r"\A(@.*\n)*(class|def) \w*(linear|dense|affine)"  # much else is one, and is no exercise
    for rank, axes in enumerate(("B,...", "B", "B,S")):  # not "...": few students allow for one vector
        form = Form("linear", (f"x:{axes},Din",), (f"output:{axes},Dout",), named, ("Din", "Dout"))
        yield replace(form, layers=("W",), rarity=0.2 + 0.1 * rank)
        for weight in ("W:Dout,Din", "W:Din,Dout"):
            yield replace(form, arrays=(*form.arrays, weight), extras=("b:Dout",), rarity=0.1 * rank)


def _mask() -> Iterator[Form]:
    layouts = ("B,H,T,S", "T,S", "B,S", "B,T,S", "B,1,T,S", "B,1,S", "B,1,1,S", "1,T,S", "1,1,T,S")
    sources = [
        (),
        ("lengths:B",),
        ("tokens:B,S",),
        ("x:B,S,D",),
        ("x:B,S,D", "lengths:B"),
        ("keep_mask:B,S",),
        ("pad_mask:B,S",),
        ("query_tokens:B,T", "tokens:B,S"),
    ]
    for (rank, arrays), kind in product(enumerate(sources), ("keep_mask", "pad_mask", "additive_mask")):
        results = tuple(f"{kind}:{axes}" for axes in layouts)
        form = Form("mask", arrays, results, r"\A(@.*\n)*def \w*mask|tri[lu]", settled=CAUSAL)
        form = replace(form, numbers=("S", "B"), rarity=0.05 * rank)
        if arrays[:1] != ("query_tokens:B,T",):
            yield replace(form, sizes={"T": "S"})
        if arrays == ("lengths:B",):
            yield replace(form, sizes={"T": "S"}, settled={**CAUSAL, "padding": ("to_longest",)}, rarity=0.4)
        if not arrays or arrays[0].startswith("query_tokens"):
            yield replace(form, numbers=("T", "S"), rarity=form.rarity + 0.1)


def _cache() -> Iterator[Form]:
    for rank, axes in enumerate(("B,H,S,D", "B,S,H,D", "B,S,D", "S,D")):
        arrays = (f"keys:{axes}", f"values:{axes}")
        results = tuple(f"cached_{entry}" for entry in arrays)
        named = r"\A(@.*\n)*class \w*cache"
        yield Form("cache", arrays, results, named, numbers=("B", "H", "D"), rarity=0.1 * rank)


FORMS = [*_rope(), *_sinusoidal(), *_softmax(), *_linear(), *_mask(), *_cache()]
