"""Multi-head latent attention in its plain form: the latents are expanded to heads, which attend as usual."""

from typing import Any

import numpy as np

from .on_numpy import Array, attend, backward
from .scaled_rope import ScaledRope


class Expansion:
    """Makes the heads from x, and takes their gradients back. A head's rotary channels come first."""

    def __init__(self, passed: dict[str, Any]) -> None:
        self.passed = passed = {name: value for name, value in passed.items() if value is not None}
        self.fed: dict[str, Array] = {}  # to each layer
        self.units: dict[str, tuple[Array, Array]] = {}  # each latent before its gain, and its RMS
        self.plain, self.count = passed["D"], len(passed["Wq"]) // passed["D"]
        self.turning = len(passed.get("Wkr", ()))

    def heads(self) -> dict[str, Any]:
        """The arguments of ordinary attention."""
        x = self.passed["x"]
        for_queries = self.latent("dq", "q_latent_gain") if "Wdq" in self.passed else x
        shared = self.latent("dkv", "latent_gain")
        query, keys, values = self.up("q", for_queries), self.up("k", shared), self.up("v", shared)
        if self.turning:
            one_key = self.layer("kr", x)[:, None]
            query = np.concatenate([self.up("qr", for_queries), query], 3)
            keys = np.concatenate([one_key.repeat(self.count, 1), keys], 3)
        rest = {name: value for name, value in self.passed.items() if name != "x"}
        rest["D"] = self.plain + self.turning
        rest["temperature"] = rest.get("temperature", 1.0) / self.sharpening()
        return rest | {"query": query, "keys": keys, "values": values}

    def sharpening(self) -> float:
        """What YaRN multiplies the default scale by."""
        yarn = ScaledRope(self.passed.get("rope_scaling"), self.turning, self.passed["base"], self.turning)
        if "scale" in self.passed or self.passed["rope"] == "none" or yarn.kind == "default":
            return 1.0
        root = yarn.mscale(yarn.table.get("mscale_all_dim", 0))
        return root * root

    def layer(self, name: str, source: Array) -> Array:
        self.fed[name] = source
        made: Array = source @ self.passed[f"W{name}"].T + self.passed.get(f"b_{name}", 0)
        return made

    def up(self, name: str, latent: Array) -> Array:
        return self.layer(name, latent).reshape(*latent.shape[:2], self.count, -1).swapaxes(1, 2)

    def latent(self, name: str, gain: str) -> Array:
        down = self.layer(name, self.passed["x"])
        if self.passed["latent_norm"] == "none":
            return down
        rms = np.sqrt(np.square(down).mean(2, keepdims=True) + self.passed["norm_eps"])
        self.units[name] = down / rms, rms
        normed: Array = down / rms * self.passed.get(gain, 1)
        return normed

    def gradients(self, of_heads: dict[str, Array]) -> dict[str, Array]:
        self.known = dict(of_heads)
        d_query, d_keys, cut = of_heads["query"], of_heads["keys"], self.turning
        d_for_queries = self.before_up("q", d_query[..., cut:])
        d_shared = self.before_up("k", d_keys[..., cut:]) + self.before_up("v", of_heads["values"])
        d_input = self.before_latent("dkv", "latent_gain", d_shared)
        if cut:
            d_for_queries = d_for_queries + self.before_up("qr", d_query[..., :cut])
            d_input = d_input + self.before_layer("kr", d_keys[..., :cut].sum(1))
        if "Wdq" in self.passed:
            d_for_queries = self.before_latent("dq", "q_latent_gain", d_for_queries)
        self.known["x"] = d_input + d_for_queries
        return {name: gradient for name, gradient in self.known.items() if name in self.passed}

    def before_layer(self, name: str, d_made: Array) -> Array:
        self.known[f"W{name}"] = np.einsum("bso,bsi->oi", d_made, self.fed[name], optimize=True)
        self.known[f"b_{name}"] = d_made.sum(axis=(0, 1))
        d_source: Array = d_made @ self.passed[f"W{name}"]
        return d_source

    def before_up(self, name: str, d_up: Array) -> Array:
        return self.before_layer(name, d_up.swapaxes(1, 2).reshape(*self.fed[name].shape[:2], -1))

    def before_latent(self, name: str, gain: str, d_latent: Array) -> Array:
        if name in self.units:
            unit, rms = self.units[name]
            self.known[gain] = (d_latent * unit).sum(axis=(0, 1))
            d_latent = d_latent * self.passed.get(gain, 1)
            d_latent = (d_latent - unit * (d_latent * unit).mean(2, keepdims=True)) / rms
        return self.before_layer(name, d_latent)


def latent_attend(**passed: Any) -> Any:
    return attend(**Expansion(passed).heads())


def latent_backward(**passed: Any) -> dict[str, Array]:
    expansion = Expansion(passed)
    return expansion.gradients(backward(**expansion.heads()))
