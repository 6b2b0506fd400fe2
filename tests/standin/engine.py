"""The stand-in, imported so that no `tinyllm` is left behind for other tests to meet."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[2] / "impls" / "standin"

sys.path.insert(0, str(ROOT))
try:
    import tinyllm.autograd.functional as F
    from tinyllm.autograd import vjp
    from tinyllm.autograd.mode import is_grad_enabled, no_grad
    from tinyllm.autograd.tensor import Tensor, from_op
    from tinyllm.nn import init, layers
    from tinyllm.nn.layers import Linear, Sequential, Tanh
    from tinyllm.nn.module import Module
    from tinyllm.num import activations, gradcheck, stable
    from tinyllm.num.rng import PCG32
    from tinyllm.prob import rv
finally:
    sys.path.remove(str(ROOT))
    for name in [name for name in sys.modules if name.partition(".")[0] == "tinyllm"]:
        del sys.modules[name]

__all__ = [
    "PCG32",
    "ROOT",
    "F",
    "Linear",
    "Module",
    "Sequential",
    "Tanh",
    "Tensor",
    "activations",
    "from_op",
    "gradcheck",
    "init",
    "is_grad_enabled",
    "layers",
    "no_grad",
    "rv",
    "stable",
    "vjp",
]
