"""What people tend to call things. These only ever rank the guesses of a draft."""

import re
from functools import cache

_NO_WEIGHT = r"^(?!.*\b(w|weights?|proj|b|bias|mask|len|dim)\b).*\b"
_WEIGHT = r"^(?=.*\b(w|weights?|kernel|matrix|proj)\b)(?!.*\b(b|bias)\b).*\b"
_BIAS = r"^(?=.*\b(b|bias)\b).*\b"
_NO_SIZE = r"^(?!.*\b(layers?|dropout|pdrop|act|states|max)\b).*\b"
_LAYERS = {"q": "q|query|queries", "k": "k|key|keys", "v": "v|value|values", "o": "o|out|output"}
_WIDTH = "dim|size|width|d|features|channels|units"
_HEAD_WIDTH = rf"head ({_WIDTH})|(d|dim|size per) (head|k|h|q|kv|qk)|dk|dh"
_DECODER, _ENCODER = "q|dq|query|dec|decoder|tgt|target|state", "k|dk|keys?|enc|encoder|memory|src|source"
_MASK = "mask|keep|pad|padding|ignore|allowed|visible|blocked"

# For each of our names: what says that it is meant, and what only suggests so. Both are patterns over words.
_CALLED = {
    "query": (f"{_NO_WEIGHT}(q|query|queries|dec|decoder|tgt|target)", "x|hidden|states?|s|inputs?|features"),
    "keys": (f"{_NO_WEIGHT}(k|keys?|enc|encoder|memory|src|source|annotations)", "kv|h|y|context|inputs"),
    "values": (f"{_NO_WEIGHT}(v|values?)", ""),
    "x": (
        f"{_NO_WEIGHT}(x|inputs?|in features|hidden)",
        "q|query|z|a|t|tensor|embeddings?|scores|logits|padded",
    ),
    "positions": ("positions?|pos", "ids|index|indices"),
    "mask": (_MASK, "bias|penalty|lens|lengths|valid"),
    "lengths": ("lens|lengths", "len|length|valid"),
    **{f"W{n}": (f"{_WEIGHT}({words})|w{n}|{n}w", words) for n, words in _LAYERS.items()},
    **{f"b_{n}": (f"{_BIAS}({words})|b{n}", "") for n, words in _LAYERS.items()},
    "Wo": (f"{_WEIGHT}({_LAYERS['o']})|wo|ow", "o|out|output|proj|fc|dense|final"),
    "W": (f"{_WEIGHT}({_DECODER})|wq|^(w|weights?)$", "w|w1|s|wa"),
    "U": (f"{_WEIGHT}({_ENCODER})|wk|^u$", "u|w2|h|ua"),
    "v": ("v|va|score|energy", "out"),
    "b": ("b|bias", ""),
    "Dq": (_DECODER, "s|hidden"),
    "Dk": (_ENCODER, "h|hidden"),
    "A": ("a|attn|att|attention|units|inner", "hidden|hiddens"),
    "E": (rf"{_NO_SIZE}(embed|embd|emb|embedding|model|hidden|hiddens)|^(dim|width|e|c)$|d (in|out)", _WIDTH),
    "H": (r"^(?!.*\b(kv|key|per|dim|size|d|width)\b).*\b(heads?|nheads?)|^(h|nh)$", "n"),
    "Hkv": ("(kv|key value) (heads?|groups)|n kv", "groups"),
    "D": (_HEAD_WIDTH, _WIDTH),
    "S": (
        "(seq|sequence|src|source|k|key|kv) (len|length)|seqlen|^(s|n|length|size)$",
        "len|length|t|l|sz|keys",
    ),
    "T": ("(tgt|target|q|query) (len|length)|^t$", "l|queries"),
    "B": ("batch|bsz|bs", "b"),
    "longest": (
        "max|maxlen|limit|capacity|block size|(context|ctx) (len|length|size)|n (ctx|positions)",
        "context|ctx|seq",
    ),
    "dropout": ("dropout|drop|pdrop", "p|rate|prob"),
    "training": ("training|train", ""),
    "rng": ("rng|generator", ""),
    "scaled": ("scale|scaled", ""),
    "causal": ("causal", "masked|decoder|autoregressive"),
    "scale": ("scale|scaling", ""),
    "temperature": ("temperature|temp", ""),
    "window": ("window", "w|span"),
    "base": ("theta|base", "freq"),
    "offset": ("offset|start|past (len|length)", "pos"),
    "interleaved": ("interleaved?|traditional", ""),
    "layout": ("layout", "style|mode"),
    "score": ("method|score|mode", "kind|type"),
    "cache": ("cache|past", "state"),
    "weights wanted": ("(need|return|output|with) (weights|attn|attention|attentions|probs)", ""),
    "averaged": ("average", ""),
    "bias wanted": ("bias", ""),
    "small": ("eps|epsilon|std|initializer", ""),
    "nothing": ("device|dtype|rng|generator", ""),
    "axis": ("axis|^dim$", ""),
    "Din": ("in|input|din|nin", ""),
    "Dout": ("out|output|dout|nout", ""),
    "tokens": ("tokens?|ids|seq|sequences?|src|tgt|trg", "x|inputs?|batch|k"),
    "query_tokens": ("q|query|tgt|trg|target", ""),
    "pad_id": ("pad|padding", ""),
    "keep_mask": ("keep|valid", "mask"),
    "pad_mask": ("pad|padding|ignore", "mask"),
}
# What a class or function of each family tends to be called.
TITLES = {
    "mha": "multi ?head(ed)?|mha|self attention|cross attention|causal attention",
    "sdpa": "scaled dot|sdpa|dot product|^attention$|^attend$",
    "additive": "additive attention|bahdanau|^additive$",
    "luong": "luong",
    "rope": "rope|rotary",
    "decode": "cached|decode",
    "sinusoidal": "sinusoid(al|s)?|positional encodings?",
    "softmax": "softmax$",
    "cache": "cache$",
    "linear": "linear$",
    "mask": "(causal|subsequent|look ahead|pad|padding) mask",
}


def words_of(name: str) -> str:
    return " ".join(word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+\d*(?![a-z])", name))


@cache
def likeness(ours: str, theirs: str) -> float:
    """1 if their name says that it is ours, 0.5 if it suggests so, and else 0."""
    patterns = _CALLED.get(ours, (words_of(ours), ""))
    found = [bool(pattern and re.search(rf"\b(?:{pattern})\b", words_of(theirs))) for pattern in patterns]
    return 1.0 if found[0] else 0.5 * found[1]
