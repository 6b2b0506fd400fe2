"""A student's module can replace any one of the stand-in's."""

import os
import shutil
import subprocess
import sys

import pytest
from standin.engine import ROOT

STUDENT = ROOT.parents[1] / "tests/fixtures/submissions/right/tinyllm_own_engine/python"

# One step of the chapter's worked example; the gradient of the context by v is a0 * a1 * tanh(1).
SCRIPT = """
import importlib, sys
from tinyllm.autograd.tensor import Tensor
from tinyllm.seq2seq.additive import AdditiveAttention

assert importlib.import_module(sys.argv[1]).__file__.startswith(sys.argv[2])
layer = AdditiveAttention(1, 1, 1)
layer.load_state_dict({"query.weight": [[1]], "key.weight": [[1]], "key.bias": [0], "v.weight": [[1]]})
context, _ = layer(Tensor([[0]]), Tensor([[[0], [1], [2]]]), [[True, True, False]])
context.backward()
print(context.data.item(), layer.v.weight.grad.item())
"""


@pytest.mark.parametrize(
    "own", ["autograd.tensor", "autograd.mode", "autograd.functional", "nn.module", "nn.layers", "num.rng"]
)
def test_one_module_replaced(own, tmp_path):
    for module in own, "seq2seq.additive":
        file = f"tinyllm/{module.replace('.', '/')}.py"
        (tmp_path / file).parent.mkdir(parents=True)
        shutil.copy(STUDENT / file, tmp_path / file)
    printed = subprocess.check_output(
        [sys.executable, "-B", "-c", SCRIPT, f"tinyllm.{own}", tmp_path],
        env=os.environ | {"PYTHONPATH": f"{tmp_path}{os.pathsep}{ROOT}"},
        text=True,
    )
    assert [float(word) for word in printed.split()] == pytest.approx([0.681700, 0.165254], abs=2e-6)
