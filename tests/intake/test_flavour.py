import pytest

from harness.base.errors import UsageError

BARE = "class AdditiveAttention:\n    pass\n"
BY_HAND = "class AdditiveAttention:\n    def backward(self): ...\n    def state_dict(self): ...\n"
NUMPY = "import numpy as np\n"
OPTIONAL = "try:\n    import torch\nexcept ImportError:\n    torch = None\n"
COURSE = "tinyllm/seq2seq/additive.py"
CASES = [
    ("numpy", NUMPY + BARE, {}),
    ("numpy", f'"""\nimport torch\n"""\n# import torch\n{NUMPY}{BARE}', {}),
    ("numpy", f'"""\nimport torch\n"""\n{NUMPY}{BARE}def broken(:\n', {}),
    ("numpy", f"{NUMPY}if TYPE_CHECKING:\n    import torch\n{BARE}", {}),
    ("numpy", NUMPY + OPTIONAL + BARE, {}),
    ("numpy", f"{NUMPY}{BARE}def compare():\n    import torch\n", {}),
    ("numpy", f"{NUMPY}import torch\n{BY_HAND}", {}),
    ("numpy", NUMPY + BY_HAND, {"test_additive.py": "import torch"}),
    ("numpy", NUMPY + BARE, {"unused.py": "import torch"}),
    ("torch", f"{NUMPY}from torch import (\n    nn,\n)\n{BARE}def broken(:\n", {}),
    ("torch", f"{NUMPY}{OPTIONAL}class AdditiveAttention(torch.nn.Module): ...", {}),
    (
        "torch",
        f"{NUMPY}from base import Base\nclass AdditiveAttention(Base): ...",
        {"base.py": "import torch"},
    ),
    ("torch", "", {"tests/test_additive.py": "import additive, torch"}),
    ("tinyllm", f"import torch\nimport tinyllm.nn.layers\n{BARE}", {}),
    ("tinyllm", NUMPY + BARE, {"test_additive.py": "from tinyllm.autograd.tensor import Tensor"}),
]


@pytest.mark.parametrize(("flavour", "source", "others"), CASES)
def test_the_flavour_is_detected(flavour, source, others, stage):
    assert stage({"additive.py": source, **others}).flavour == flavour


def test_the_course_position_counts_for_less_than_an_import(stage):
    assert stage({COURSE: NUMPY + BARE}).flavour == "tinyllm"
    assert stage({COURSE: f"import torch\n{BARE}"}).flavour == "torch"


def test_the_argument_overrides(stage):
    assert stage({COURSE: BARE}, flavour="numpy").flavour == "numpy"
    with pytest.raises(UsageError, match="torch, tinyllm, keras, jax, numpy"):
        stage({COURSE: BARE}, flavour="mxnet")
