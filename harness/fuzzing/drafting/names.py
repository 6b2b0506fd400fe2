"""What people tend to call things. These only ever rank the guesses of a draft."""

import re

_ALSO_CALLED = {
    "query": "q query queries dec decoder hidden state s tgt target x",
    "keys": "k key keys enc encoder memory h src source annotations context inputs",
    "values": "v value values",
    "proj": "proj projected processed",
    "x": "x input inputs hidden q",
    "positions": "pos position positions",
    "lengths": "len lens length lengths",
    "mask": "mask padding pad keep ignore",
    "Dq": "q query dec decoder s tgt",
    "Dk": "k key enc encoder memory h src",
    "Dv": "v value",
    "A": "a attn att attention hidden hiddens units",
    "E": "embed embd model dim",
    "H": "head heads",
    "Hkv": "kv",
    "D": "head dim",
    "W": "q query dec decoder s w w1",
    "U": "k key enc encoder memory h u w2",
    "b": "k key enc encoder memory h u w2",
    "b_query": "q query dec decoder s w w1",
    **dict.fromkeys(("Wq", "b_q"), "q query wq"),
    **dict.fromkeys(("Wk", "b_k"), "k key wk"),
    **dict.fromkeys(("Wv", "b_v"), "v value wv"),
    **dict.fromkeys(("Wo", "b_o"), "o out output wo proj"),
    "v": "v score energy out",
}


def words_of(name: str) -> set[str]:
    return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*", name)}


def likeness(ours: str, theirs: str) -> float:
    """From 0 to 1: an earlier word of our list counts for more."""
    known = [ours.lower(), *_ALSO_CALLED.get(ours, " ".join(words_of(ours))).split()]
    found = words_of(theirs)
    return max((1 - at / (2 * len(known)) for at, word in enumerate(known) if word in found), default=0.0)
