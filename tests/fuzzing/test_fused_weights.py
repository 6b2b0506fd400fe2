"""A qkv weight that is fused head by head, and is mapped through a reshape."""

import pytest
from support import edited, fuzzed, statuses, write

from harness import UsageError

LAYER = """
import torch


class Layer(torch.nn.Module):
    def __init__(self, width, heads, head_dim):
        super().__init__()
        self.qkv = torch.nn.Parameter(torch.zeros(width, 3 * heads * head_dim))
        self.out = torch.nn.Linear(heads * head_dim, width, bias=False)
        self.heads = heads

    def forward(self, x):
        q, k, v = (x @ self.qkv).unflatten(2, (self.heads, 3, -1)).permute(3, 0, 2, 1, 4)
        read = (q @ k.mT / q.shape[-1] ** 0.5).softmax(-1) @ v
        return self.out(read.transpose(1, 2).flatten(2))
"""
BINDING = """
family = "mha"
target = "layer.py:Layer"
init = ["E", "H", "D"]
call = ["query:B,T,E"]
returns = ["output:B,T,E"]

[parameters]
Wq = "qkv.reshape(E, H, 3, D)[:, :, 0].T"
Wk = "qkv.reshape(E, H, 3, D)[:, :, 1].T"
Wv = "qkv.reshape(E, H, 3, D)[:, :, 2].T"
Wo = "out.weight"
"""


def run(folder, warm, binding):
    write(folder / "layer.py", LAYER)
    return statuses(fuzzed(write(folder / "layer.toml", binding), warm, ["formula", "gradients"], examples=8))


def test_it_is_loaded_and_its_gradients_are_read(warm, tmp_path):
    assert run(tmp_path, warm, BINDING) == {"formula": "passed", "gradients": "passed"}


@pytest.mark.parametrize(
    ("shape", "said"), [("(E, H, 4, D)", "cannot reshape qkv"), ("(E, heads, 3, D)", "no size `heads`")]
)
def test_a_shape_that_does_not_fit_is_explained(shape, said, warm, tmp_path):
    with pytest.raises(UsageError, match=said):
        run(tmp_path, warm, edited(BINDING, ("(E, H, 3, D)[:, :, 0]", f"{shape}[:, :, 0]")))
