"""Small numpy assignments with a solution of their own."""

import json

from handins import write

BINDING = """family = "sdpa"
target = "{target}"
call = ["query:B,H,T,D", "keys:B,H,S,D", "values:B,H,S,Dv"]
returns = ["context:B,H,T,Dv"]
backward = false
supplied = {supplied}
"""
HELPERS = """import numpy as np

def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)
"""
FIRST = """from .helpers import softmax

def attend(q, k, v):
    return softmax(q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5) @ v
"""
SECOND = """from .first import attend

def again(q, k, v):
    return attend(q, k, v)
"""
SECRET = "the_instructors_own_remark"
WORK = {"hw/first.py": FIRST, "hw/second.py": SECOND}


def assignment(folder, solution, targets, supplied=(), keys=""):
    """A part for each target, named as its function or class."""
    names = [target.rpartition(":")[2] for target in targets]
    parts = "".join(f'[[parts]]\nname = "{name}"\nbinding = "{name}.toml"\n' for name in names)
    files = {f"solution/{path}": text for path, text in solution.items()}
    files["assignment.toml"] = f'solution = "solution"\n{keys}\n{parts}'
    for name, target in zip(names, targets, strict=True):
        files[f"{name}.toml"] = BINDING.format(target=target, supplied=json.dumps(list(supplied)))
    return write(folder, files)


def two_parts(folder, keys=""):
    """`attend` and `again`, in a package whose helpers the course supplies."""
    solution = {path: f"{text}# {SECRET}\n" for path, text in WORK.items()} | {"hw/helpers.py": HELPERS}
    return assignment(folder, solution, ["hw/first.py:attend", "hw/second.py:again"], ["hw/helpers.py"], keys)
