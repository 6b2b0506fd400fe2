"""The RMS norm of q and k, after the projections and before RoPE."""

from collections.abc import Iterable, Iterator
from math import prod

from harness.base.errors import UsageError
from harness.spec import Capabilities, Case, rounded
from harness.spec.ball import Ball
from harness.spec.block import Block, Omission, Options, OraclePass, Probe, Random, Sizes, Slot

_GAINS = {"q": ("q_gain", "q_head_gains"), "k": ("k_gain", "k_head_gains")}
_LAYERS = ("Wq", "b_q", "Wk", "b_k")
_IS_ON = {"qk_norm": lambda form: form != "none"}


class RmsNorm:
    """`value` is x / sqrt(mean(x^2) + eps) * gain. The gain must broadcast to x."""

    def __init__(
        self, x: Ball, gain: Ball | None, eps: float, axes: tuple[int, ...] = (-1,), mean: bool = True
    ) -> None:
        """Without `mean`, the squares are summed."""
        self._gain, self._axes = gain, axes
        self._share = 1 / prod(x.value.shape[axis] for axis in axes) if mean else 1.0
        self._factor = (self._mean(x * x) + eps).rsqrt(eps)
        self._unit = x * self._factor
        self.value = self._unit * gain if gain else self._unit

    def backward(self, d_value: Ball) -> tuple[Ball, Ball]:
        """The gradients of x, and of the gain as it is broadcast."""
        d_unit = d_value * self._gain if self._gain else d_value
        d_x = (d_unit - self._unit * self._mean(d_unit * self._unit)) * self._factor
        return d_x, d_value * self._unit

    def _mean(self, terms: Ball) -> Ball:
        return terms.sum(self._axes, keepdims=True) * self._share


class QkNorm(Block):
    """Normalises each head by itself, all heads together (OLMo 2), or each head to length 1 (`l2`)."""

    slot, last_in_slot = Slot.PROJECT, True
    options = {
        "qk_norm": ("none", "head", "all_heads", "l2"),
        "norm_eps": (1e-6, 1e-5, 0.1),
        "gain_offset": (0.0, 1.0),  # added to each gain. Gemma 3's is 1
    }
    comes_with = {"norm_eps": "qk_norm"}
    parameters = {
        "q_gain": ("D",),
        "k_gain": ("D",),
        "q_head_gains": ("H", "D"),
        "k_head_gains": ("Hkv", "D"),
    }
    optional = dict.fromkeys(parameters)
    drawn = tuple(parameters)
    variants = {
        "qk_norm": ("qk_norm", "norm_eps", "q_gain", "k_gain"),
        "gain_offset": ("gain_offset",),
        "head_gains": ("qk_norm", "norm_eps", "q_head_gains", "k_head_gains"),
    }
    switch, breaks = "qk_norm", ("score-shift",)
    probes = (
        Probe("qk_norm", options=_IS_ON),
        Probe("qk_norm", options={**_IS_ON, "rope": lambda layout: layout != "none"}),
    )

    def omissions(self, case: Case) -> Iterable[Omission]:
        forms = [
            {"qk_norm": form, "norm_eps": eps} for form in self.options["qk_norm"][1:] for eps in (1e-6, 1e-5)
        ]
        yield Omission(dict, forms)

    def run(self, p: OraclePass) -> Iterator[None]:
        if (form := p.case.option("qk_norm", "none")) == "none":
            return
        eps, axes = p.case.option("norm_eps", 1e-6), (1, 3) if form == "all_heads" else (3,)
        gains = {name: next((gain for gain in _GAINS[name] if gain in p.values), "") for name in _GAINS}
        norms = {n: RmsNorm(p.values[n], _gain(p, gains[n]), eps, axes, form != "l2") for n in gains}
        p.values |= {name: norm.value for name, norm in norms.items()}
        yield
        for name, gain in gains.items():
            p.gradients[name], d_gain = norms[name].backward(p.gradients[name])
            if gain:
                p.gradients[gain] = d_gain.sum((0, 1, 2) if gain == _GAINS[name][0] else (0, 2))

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        if "qk_norm" not in options and (gains := sorted(capabilities.arrays.intersection(self.drawn))):
            raise UsageError(f'`{gains[0]}` is the gain of a norm. Add qk_norm = "head" under [options].')
        require_positive_eps(options)
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        """Gains differ by channel, or a norm would commute with RoPE."""
        offset, shape = case.option("gain_offset") or 0, capabilities.signature.shape
        names = [name for name in self.drawn if name in capabilities.arrays]
        gains = {name: random.uniform(0.4, 1.4, shape(name, case.sizes)) - offset for name in names}
        if case.option("qk_norm", "none") != "none" and _may_be_small(case) and random.random_sample() < 0.2:
            size = case.option("norm_eps") ** 0.5
            case = case.with_arrays({n: case.arrays[n] * size for n in _LAYERS if n in case.arrays})
        return case.with_arrays({n: rounded(a, case.dtype) for n, a in gains.items()}) if gains else case


def _may_be_small(case: Case) -> bool:
    """eps matters only for a small q or k. Small inputs give those, unless a layer adds its bias."""
    return bool(case.arrays.keys() & {"b_q", "b_k"}) and case.dtype == "float32" and not case.upstream


def require_positive_eps(options: Options) -> None:
    eps = options.get("norm_eps", 1.0)
    if not isinstance(eps, str) and not (isinstance(eps, int | float) and eps > 0):
        raise UsageError(f"norm_eps is {eps!r}. In the binding, make it a number above 0.")


def _gain(p: OraclePass, name: str) -> Ball | None:
    if not name:
        return None
    gain, offset = p.values[name][..., None, :], p.case.option("gain_offset")
    return gain + offset if offset else gain


SHARED = QkNorm()
