"""Versions of the module under test, in the form that a worker gets them: without source or name."""

import ast
import marshal
import opcode
from functools import lru_cache
from random import Random
from types import CodeType

import numpy as np
from numpy.typing import NDArray

NOP = bytes((opcode.opmap["NOP"], 0))


@lru_cache(maxsize=512)
def compiled(source: str) -> CodeType:
    return compile(source, "<module under test>", "exec", dont_inherit=True, optimize=0)


def packed(source: str, salt: Random) -> NDArray[np.uint8]:
    """Its bytecode, which differs each time so that no hash, length or line number identifies it."""
    return np.frombuffer(marshal.dumps(_salted(compiled(source), salt)), np.uint8)


def surface_of(source: str) -> dict[str, list[str] | None]:
    """Each public class with its public members, and each public function."""
    surface: dict[str, list[str] | None] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            surface[node.name] = _members(node) if isinstance(node, ast.ClassDef) else None
    return surface


def _members(owner: ast.ClassDef) -> list[str]:
    names = [node.name for node in owner.body if isinstance(node, ast.FunctionDef)]
    names += [ast.unparse(node.targets[0]) for node in owner.body if isinstance(node, ast.Assign)]
    return [name for name in names if name == "__init__" or not name.startswith("_")]


def _salted(code: CodeType, salt: Random) -> CodeType:
    constants = [_salted(value, salt) if isinstance(value, CodeType) else value for value in code.co_consts]
    unused = [f"_{salt.getrandbits(32):x}" for _ in range(salt.randint(1, 4))]
    return code.replace(
        co_code=code.co_code + NOP * salt.randint(1, 64),
        co_consts=(*constants, *unused),
        co_names=(*code.co_names, *unused),
        co_firstlineno=salt.randint(1, 999),
    )
