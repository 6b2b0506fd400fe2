"""Ready-made layers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any, Protocol, Self

import numpy as np
import tinyllm.autograd.functional as F
from numpy.typing import ArrayLike, NDArray
from tinyllm.autograd.tensor import Tensor, from_op
from tinyllm.nn.module import Module
from tinyllm.num.rng import PCG32


class _Draw(Protocol):
    def uniform(self) -> float: ...


def _normals(rng: _Draw, n: int) -> NDArray[np.float64]:
    """Standard normal draws by the Box-Muller transform, two uniforms each."""
    draws = rng.uniforms(2 * n) if hasattr(rng, "uniforms") else [rng.uniform() for _ in range(2 * n)]
    return _box_muller(np.asarray(draws, dtype=np.float64).tobytes())


@lru_cache(maxsize=128)  # modules are built again and again from the same default generator
def _box_muller(uniforms: bytes) -> NDArray[np.float64]:
    u = np.frombuffer(uniforms)
    normals: NDArray[np.float64] = np.sqrt(-2 * np.log(1 - u[::2])) * np.cos(2 * np.pi * u[1::2])
    return normals


class Linear(Module):
    """`x @ weight.T + bias` on the last axis of `x`."""

    def __init__(self, in_f: int, out_f: int, bias: bool = True, rng: _Draw | None = None) -> None:
        super().__init__()
        if in_f < 1 or out_f < 1:
            raise ValueError(f"Linear needs sizes of at least 1, got {in_f} and {out_f}")
        draws = _normals(PCG32(0).substream("init") if rng is None else rng, out_f * in_f)
        self.weight = Tensor(draws.reshape(out_f, in_f) / math.sqrt(in_f), requires_grad=True)
        self.bias = Tensor(np.zeros(out_f), requires_grad=True) if bias else None

    def forward(self, x: Tensor | ArrayLike) -> Tensor:
        weight = self.weight.data
        out_f, in_f = weight.shape
        if not isinstance(x, Tensor):
            x = Tensor(x, dtype=weight.dtype)
        shape = x.shape
        if shape[-1:] != (in_f,):
            raise ValueError(f"Linear expects a last axis of {in_f}, got shape {shape}")
        rows = x.data.reshape(-1, in_f)  # one matrix product, however many leading axes there are

        def vjp(g: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
            g = g.reshape(-1, out_f)
            return (g @ weight).reshape(shape), g.T @ rows

        y = from_op((rows @ weight.T).reshape(*shape[:-1], out_f), (x, self.weight), vjp, "linear")
        return y if self.bias is None else y + self.bias


class Tanh(Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.tanh(x)


class ReLU(Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.relu(x)


class GELU(Module):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def forward(self, x: Tensor) -> Tensor:
        return F.gelu(x, self.approximate)


class Dropout(Module):
    """Acts in training mode only."""

    def __init__(self, p: float = 0.5, rng: PCG32 | None = None) -> None:
        super().__init__()
        if not 0 <= p <= 1:
            raise ValueError(f"p is a probability, not {p}")
        self.p, self.rng = p, PCG32(0).substream("dropout") if rng is None else rng

    def forward(self, x: Tensor) -> Tensor:
        return F.dropout(x, self.p, self.training, self.rng)


class LayerNorm(Module):
    """Gives the last axis a mean of 0 and a variance of 1, then scales and shifts it."""

    def __init__(self, d: int, eps: float = 1e-5) -> None:
        super().__init__()
        if d < 1:
            raise ValueError(f"LayerNorm needs a size of at least 1, got {d}")
        self.eps = eps
        self.weight = Tensor(np.ones(d), requires_grad=True)
        self.bias = Tensor(np.zeros(d), requires_grad=True)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[-1:] != self.weight.shape:
            raise ValueError(f"LayerNorm expects a last axis of {len(self.weight)}, got shape {x.shape}")
        centred = x - F.mean(x, axis=-1, keepdims=True)
        return centred * (F.var(x, axis=-1, keepdims=True) + self.eps) ** -0.5 * self.weight + self.bias


class Embedding(Module):
    """A table of `n` rows of `d` numbers, which start standard normal."""

    def __init__(self, n: int, d: int, rng: _Draw | None = None) -> None:
        super().__init__()
        if n < 1 or d < 1:
            raise ValueError(f"Embedding needs sizes of at least 1, got {n} and {d}")
        draws = _normals(PCG32(0).substream("init") if rng is None else rng, n * d)
        self.weight = Tensor(draws.reshape(n, d), requires_grad=True)

    def forward(self, ids: ArrayLike) -> Tensor:
        return F.embedding(self.weight, ids)


class ModuleList(Module):
    """A list whose modules are registered, as "0", "1" and so on."""

    def __init__(self, modules: Iterable[Module] = ()) -> None:
        super().__init__()
        self._layers: list[Module] = []
        for module in modules:
            self.append(module)

    def append(self, module: Module) -> Self:
        setattr(self, str(len(self._layers)), module)
        self._layers.append(module)
        return self

    def __len__(self) -> int:
        return len(self._layers)

    def __iter__(self) -> Iterator[Module]:
        return iter(self._layers)

    def __getitem__(self, position: int) -> Module:
        return self._layers[position]


class Sequential(ModuleList):
    """Applies its layers in turn."""

    def __init__(self, *layers: Module) -> None:
        super().__init__(layers)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self._layers:
            x = layer(x)
        return x
