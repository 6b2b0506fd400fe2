"""The forms of `additive` and `luong`."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product

from harness.fuzzing.drafting.forms.form import Form


def _one_head(family: str, evidence: str) -> Iterator[Form]:
    """The layouts of attention over an encoder's states."""
    for time_major, query, values in product((False, True), ("T", "", "1"), (False, True)):
        keys = "S,B" if time_major else "B,S"
        queries = ",".join(filter(None, (query, "B") if time_major else ("B", query)))
        width = "Dv" if values else "Dk"
        several = ("B,T,S", "T,B,S", "T,S,B") if query == "T" else ("B,S", "B,1,S", "B,S,1", "S,B", "S,B,1")
        reads = (queries,) if query == "T" else ("B", "B,1", "1,B")
        yield Form(
            family,
            (f"query:{queries},Dq", f"keys:{keys},Dk", *[f"values:{keys},Dv"] * values),
            (*(f"context:{each},{width}" for each in reads), *(f"weights:{each}" for each in several)),
            evidence,
            masks=(keys, "B,1,S", "B,T,S" if query == "T" else "B,S,1", "B,S" if time_major else "S,B"),
            rarity=0.3 * time_major + 0.1 * ("T", "", "1").index(query),
        )


def _additive() -> Iterator[Form]:
    widths = ("Dq", "Dk", "A")
    for form in _one_head("additive", "tanh|additive|bahdanau"):
        form = replace(form, numbers=widths, settled={"activation": ("tanh", "relu", "sigmoid")})
        yield replace(form, built_from=widths, layers=("W", "U", "v"))
        for weights in (("W:A,Dq", "U:A,Dk", "v:A"), ("W:Dq,A", "U:Dk,A", "v:A")):
            yield replace(form, arrays=(*form.arrays, *weights), extras=("b:A",))


def _luong() -> Iterator[Form]:
    scores = {"dot": (), "general": ("W_a",), "concat": ("W", "U", "v")}
    for form, (score, layers) in product(
        _one_head("luong", "luong|general|bilinear|multiplicative"), scores.items()
    ):
        widths = ("Dq", "Dk", "A") if score == "concat" else ("Dq", "Dk")
        form = replace(form, numbers=widths, settled={"score": (score,)}, rarity=form.rarity + 0.5)
        # With nothing to say otherwise, a bare dot product is scaled attention that has lost its scale.
        evidence = "luong" if score == "dot" else form.evidence
        yield replace(form, built_from=widths if layers else (), layers=layers, evidence=evidence)
        state = form.arrays[0].replace("query", "state").replace("Dq", "Do")
        form = replace(
            form,
            numbers=(*widths, "Do"),
            built_from=(*widths, "Do"),
            layers=(*layers, "W_context", "W_query"),
        )
        yield replace(form, results=(state, *form.results))
        yield replace(form, results=(*form.results, state))  # where a second method gives the state


FORMS = [*_additive(), *_luong()]
