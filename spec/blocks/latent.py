"""The layers of multi-head latent attention (MLA), as in DeepSeek-V2 and V3."""

from collections.abc import Iterator
from dataclasses import replace

from harness.base.errors import UsageError
from harness.spec import Capabilities, Case, rounded
from harness.spec.ball import Ball
from harness.spec.block import Block, Options, OraclePass, Probe, Random, Sizes, Slot
from harness.spec.blocks.heads import side_by_side
from harness.spec.blocks.projections import (
    WIDEST_HEAD,
    WIDEST_MODEL,
    linear,
    linear_backward,
    merge_heads,
    split_heads,
)
from harness.spec.blocks.qk_norm import QkNorm, RmsNorm, require_positive_eps

_WEIGHTS = {
    "dq": ("Cq", "E"),
    "q": ("HD", "Cq"),
    "qr": ("HDr", "Cq"),
    "dkv": ("C", "E"),
    "k": ("HD", "C"),
    "v": ("HDv", "C"),
    "kr": ("Dr", "E"),
}
_GAINS = {"dq": "q_latent_gain", "dkv": "latent_gain"}
_WIDTHS = ("D", "Dr", "Dv", "C", "Cq")


class LatentProjections(Block):
    """Makes q, k and v from normed latents. A head's rotary channels come first. The key's are shared."""

    slot = Slot.PROJECT
    inputs = {"x": ("B", "S", "E")}
    options = {"latent_norm": ("rms", "none"), "norm_eps": QkNorm.options["norm_eps"]}
    parameters = {
        **{f"W{layer}": axes for layer, axes in _WEIGHTS.items()},
        **{f"b_{layer}": axes[:1] for layer, axes in _WEIGHTS.items()},
        **{gain: _WEIGHTS[layer][:1] for layer, gain in _GAINS.items()},
    }
    drawn = tuple(_GAINS.values())
    optional = dict.fromkeys(name for name in parameters if name not in ("Wq", "Wdkv", "Wk", "Wv"))
    needed_if = {
        **dict.fromkeys(("Wqr", "Wkr"), "rope != 'none' or Wqr or Wkr or b_qr or b_kr"),
        "Wdq": "q_latent_gain or b_dq",
    }
    variants = {"query_latent": ("Wdq", "b_dq", "q_latent_gain")}
    probes = (Probe("plain", sizes={"D": 3, "Dr": 4, "Dv": 5, "C": 6}),)  # to tell which width a scale has

    def run(self, p: OraclePass) -> Iterator[None]:
        sizes, x = p.case.sizes, p.values["x"]
        of_q, of_kv = _Latent(p, "dq"), _Latent(p, "dkv")
        sources = {"q": of_q.value, "k": of_kv.value, "v": of_kv.value}
        sources |= {"qr": of_q.value, "kr": x} if "Wkr" in p.values else {}
        widths = {"q": sizes["D"], "k": sizes["D"], "v": sizes["Dv"], "qr": sizes["Dr"], "kr": sizes["Dr"]}
        # The absorbed form sums in another order: Wk meets the query first, and Wv the read latents last.
        joined = {"k": sizes["D"] + 1, "v": sizes["S"] + 1}
        heads = {n: split_heads(linear(p, of, n, joined.get(n, 1)), widths[n]) for n, of in sources.items()}
        p.values |= {name: heads[name] for name in "qkv"}
        if "kr" in heads:
            p.values |= {name: side_by_side(heads[name + "r"], heads[name]) for name in "qk"}
        yield
        turned = sizes["Dr"] if "kr" in heads else 0
        d_q, d_k = p.gradients["q"], p.gradients["k"]
        d_heads = {"q": d_q[..., turned:], "k": d_k[..., turned:], "v": p.gradients["v"]}
        if turned:
            d_heads |= {"qr": d_q[..., :turned], "kr": d_k[..., :turned].sum(1, keepdims=True)}
        d = {name: linear_backward(p, of, name, merge_heads(d_heads[name])) for name, of in sources.items()}
        d_x = of_q.backward(d["q"] + d["qr"] if turned else d["q"]) + of_kv.backward(d["k"] + d["v"])
        p.gradients["x"] = d_x + d["kr"] if turned else d_x

    def constrain(self, options: Options, capabilities: Capabilities) -> Capabilities:
        """Without a latent of its own, the query is made from x."""
        if "Wdq" in capabilities.arrays or "Wq" not in capabilities.arrays:
            return capabilities
        if capabilities.fixed.get("Cq", "E") != "E":
            raise UsageError("`Cq` is the width of the query's latent. Map `Wdq` too, or leave `Cq` out.")
        return replace(capabilities, fixed={**capabilities.fixed, "Cq": "E"})

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        require_positive_eps(options)
        # The norm leaves only the sign of a latent that has one channel.
        limited = {axis: min(max(sizes[axis], 1 + (axis in ("C", "Cq"))), WIDEST_HEAD) for axis in _WIDTHS}
        return self._resized(sizes, limited, options, capabilities)

    def fit_large(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """In the proportions of real models."""
        head = min(sizes["D"], WIDEST_MODEL // sizes["H"] // 8 * 8 or 8)
        widths = {"D": head, "Dv": head, "Dr": max(8, head // 16 * 8), "C": 2 * head, "Cq": 3 * head}
        return self._resized(sizes, widths | {"E": sizes["H"] * head}, options, capabilities)

    def _resized(self, sizes: Sizes, widths: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        free = {axis: width for axis, width in widths.items() if not capabilities.choices(axis)}
        return self.constrain(options, capabilities).resolve(sizes | free)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        names = [name for name in self.drawn if name in capabilities.arrays]
        gains = {n: random.uniform(0.4, 1.4, capabilities.signature.shape(n, case.sizes)) for n in names}
        return case.with_arrays({name: rounded(gain, case.dtype) for name, gain in gains.items()})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return "Wdq" in case.arrays or "Wq" not in case.arrays or case.sizes["Cq"] == case.sizes["E"]


class _Latent:
    """x, projected down by a layer and normed. Without that layer it is x itself."""

    def __init__(self, p: OraclePass, layer: str) -> None:
        self._p, self._layer, self._norm = p, layer, None
        self._gain = p.values.get(_GAINS[layer])
        self.value = p.values["x"]
        if f"W{layer}" in p.values:
            self.value = linear(p, self.value, layer)
            if p.case.option("latent_norm") == "rms":
                self._norm = RmsNorm(self.value, self._gain, p.case.option("norm_eps"))
                self.value = self._norm.value

    def backward(self, d_value: Ball) -> Ball:
        """Sets the gradients of its parameters, and gives that of x."""
        p, layer = self._p, self._layer
        if self._norm:
            d_value, d_gain = self._norm.backward(d_value)
            p.gradients[_GAINS[layer]] = d_gain.sum((0, 1))
        return linear_backward(p, p.values["x"], layer, d_value) if f"W{layer}" in p.values else d_value
