"""ALiBi, T5's buckets, sinks, QK-norm and the log-sum-exp, for the numpy reference."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np


@dataclass(eq=False, repr=False, kw_only=True)
class ScoreVariants:
    """The options and steps that change the scores, or their normaliser."""

    alibi: bool = False
    alibi_origin: str = "query"
    num_buckets: int = 32
    max_distance: int = 128
    bucket_sides: str = "auto"
    qk_norm: str = "none"
    norm_eps: float = 1e-6
    gain_offset: float = 0.0
    empty_lse: str = "unjudged"

    if TYPE_CHECKING:
        weights: Any
        context: Any

        def __getattr__(self, name: str) -> Any:
            """What the rest of the call holds."""

    def normed(self, name: str, x: Any) -> Any:
        """q or k."""
        if self.qk_norm == "none":
            return x
        rstd = 1 / np.sqrt(self.pooled(x * x) + self.norm_eps)
        self.norms = {**getattr(self, "norms", {}), name: (x * rstd, rstd)}
        return x * rstd * self.gain(name)

    def before_the_norm(self, name: str, d_normed: Any, gradients: dict[str, Any]) -> Any:
        if self.qk_norm == "none":
            return d_normed
        unit, rstd = self.norms[name]
        gradients[name + "_head_gains"] = by_head = (d_normed * unit).sum((0, 2))
        gradients[name + "_gain"] = by_head.sum(0)
        if name + "_gain" in self.arrays:
            gradients[name + "_head_gains"] = 0 * by_head
        d_unit = d_normed * self.gain(name)
        return (d_unit - unit * self.pooled(d_unit * unit)) * rstd

    def pooled(self, terms: Any) -> Any:
        channels = (1, 3) if self.qk_norm == "all_heads" else 3
        return (np.sum if self.qk_norm == "l2" else np.mean)(terms, channels, keepdims=True)

    def gain(self, name: str) -> Any:
        learned = self.arrays.get(name + "_gain", self.arrays.get(name + "_head_gains"))
        return 1 if learned is None else learned[..., None, :] + self.gain_offset

    def with_position_biases(self, logits: Any) -> Any:
        if self.alibi or "alibi_slopes" in self.arrays:
            logits = logits + self.alibi_bias(*logits.shape[1:]).astype(logits.dtype)
        if "relative_bias" in self.arrays:
            self.bucket = self.buckets(self.ahead(*logits.shape[2:]))
            logits = logits + self.arrays["relative_bias"].T[:, self.bucket]
        return logits

    def ahead(self, queries: int, keys: int) -> Any:
        """[T, S]: each key's position minus each query's."""
        first_query = 0 if self.align == "top_left" else keys - queries
        return np.arange(keys) - np.arange(first_query, first_query + queries)[:, None]

    def alibi_bias(self, heads: int, queries: int, keys: int) -> Any:
        slopes = self.arrays["alibi_slopes"] if "alibi_slopes" in self.arrays else usual_slopes(heads)[None]
        steps = -np.abs(self.ahead(queries, keys))
        if self.alibi_origin == "first_key":
            steps = np.arange(keys) + (self.cache.seen - self.cache.keys.shape[2] if self.cache else 0)
        return slopes[:, :, None, None] * steps

    def buckets(self, relative: Any) -> Any:
        two_sided = not self.causal if self.bucket_sides == "auto" else self.bucket_sides == "both"
        each_side = self.num_buckets // 2 if two_sided else self.num_buckets
        apart = np.abs(relative) if two_sided else np.maximum(-relative, 0)
        near = each_side // 2
        growth = np.log(np.maximum(apart, near) / near) / np.log(self.max_distance / near)
        far = np.minimum(near + np.floor(growth * (each_side - near) + 1e-9).astype(int), each_side - 1)
        return np.where(apart < near, apart, far) + each_side * (two_sided & (relative > 0))

    def normalise(self, logits: Any, readable: Any) -> None:
        """Sets the log-sum-exp, and takes the sink's share out of the weights and the context."""
        hidden = np.where(readable, logits, -np.inf)
        of_keys = log_sum_exp(hidden)
        self.reads, total = of_keys != -np.inf, of_keys
        if "sinks" in self.arrays:
            sink = self.arrays["sinks"][:, None]
            total = np.logaddexp(of_keys, sink)
            self.sunk, left = np.exp(sink - total), np.exp(of_keys - total)[..., None]
            self.weights, self.context = self.weights * left, self.context * left
        convention = {"-inf": -np.inf, "+inf": np.inf}.get(self.empty_lse, 0)
        self.lse = np.where(total == -np.inf, convention, total)

    def with_normaliser(self, d_logits: Any, d_shares: Any, d_lse: Any, gradients: dict[str, Any]) -> Any:
        """Adds what comes back through the log-sum-exp, and sets the gradients of the sinks and the table."""
        if np.ndim(d_lse):
            d_lse = d_lse * self.reads
            d_logits = d_logits + self.weights * d_lse[..., None]
        if "sinks" in self.arrays:
            gradients["sinks"] = (self.sunk * (d_lse - (self.weights * d_shares).sum(-1))).sum((0, 2))
        if "relative_bias" in self.arrays:
            gradients["relative_bias"] = d_table = np.zeros_like(self.arrays["relative_bias"])
            np.add.at(d_table, self.bucket, d_logits.sum(0).transpose(1, 2, 0))
        return d_logits


def usual_slopes(heads: int) -> Any:
    power = 2 ** int(np.log2(heads))
    between = geometric_slopes(2 * power)[::2]
    return np.concatenate([geometric_slopes(power), between[: heads - power]])


def geometric_slopes(count: int) -> Any:
    return 2 ** (-8 * np.arange(1, count + 1) / count)


def log_sum_exp(hidden: Any) -> Any:
    """Along the last axis. -inf for a row of nothing else."""
    peak = np.nan_to_num(hidden.max(-1), neginf=0)
    with np.errstate(divide="ignore"):
        return peak + np.log(np.exp(hidden - peak[..., None]).sum(-1))
