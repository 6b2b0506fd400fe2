"""Versions of the code under test, in the form that a worker gets them: without source or name."""

import ast
import inspect
import marshal
import opcode
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePosixPath
from random import Random
from types import CodeType
from typing import Self

import numpy as np
from numpy.typing import NDArray

from harness.base.errors import UsageError
from harness.grading.student_tests.messages import DISGUISE, HIDDEN_FILE
from harness.grading.student_tests.rewriting import expressions_in, outline, rewritten, statements_in

NOP = bytes((opcode.opmap["NOP"], 0))
READS_ITS_LOCALS = {"locals", "vars", "dir", "eval", "exec"}

_expressions_in = lru_cache(maxsize=64)(expressions_in)


@dataclass(frozen=True)
class Version:
    """The code under test: the reference, a mutant of it, or a right rewrite."""

    files: tuple[tuple[str, str], ...]  # each path with its text
    label: str = field(default="the solution", compare=False)
    rounded: tuple[tuple[str, str], ...] = ()  # the functions and methods whose results get `last_bit`
    last_bit: int = 0

    @classmethod
    def of(cls, texts: Mapping[PurePosixPath, str], label: str) -> Self:
        return cls(tuple(sorted((str(path), text) for path, text in texts.items())), label)


class Versions:
    """The reference, its mutants and other right versions, each rewritten to hold the others' code."""

    def __init__(self, reference: Version, mutants: Sequence[Version], seed: str, suite_seed: str) -> None:
        self._alike: dict[str, dict[str, None]] = {}
        for file, text in (each for version in (reference, *mutants) for each in version.files):
            self._alike.setdefault(file, {})[text] = None
        self._mutants = set(mutants)
        self._seed, self._suite_seed = seed, suite_seed

    def packed(self, version: Version, salt: Random) -> NDArray[np.uint8]:
        """Its bytecode, which differs each time so that no hash, length or line number identifies it."""
        # What one suite learns of the right versions is of no use to the next. Mutants are compiled once.
        seed = self._seed if version in self._mutants else self._suite_seed
        files = {
            file: _salted(_compiled(text, tuple(self._alike.get(file, ())), seed), salt)
            for file, text in version.files
        }
        return np.frombuffer(marshal.dumps((files, version.rounded, version.last_bit)), np.uint8)


@lru_cache(maxsize=1024)
def _compiled(source: str, alike: tuple[str, ...], seed: str) -> CodeType:
    try:
        with warnings.catch_warnings(action="ignore"):
            text = rewritten(source, _expressions_in(alike), Random(f"{seed} {source}"))
            return compile(_disguised(ast.parse(text)), HIDDEN_FILE, "exec", dont_inherit=True, optimize=0)
    except SyntaxError as error:  # one that parsing does not find
        raise UsageError(f"A mutant does not compile ({error.msg}). Run `harness mutants check`.") from None


def _disguised(module: ast.Module) -> ast.Module:
    members = (node for owner in module.body if isinstance(owner, ast.ClassDef) for node in owner.body)
    functions = (node for node in (*module.body, *members) if isinstance(node, ast.FunctionDef))
    public = (node for node in functions if node.name[0] != "_" or node.name == "__call__")
    for node in (node for function in public for node in statements_in(function)):
        if isinstance(node, ast.Return) and node.value:
            name = ast.copy_location(ast.Name(DISGUISE, ast.Load()), node)
            node.value = ast.copy_location(ast.Call(name, [node.value], []), node)
    return module


def syntax_error_in(source: str) -> str:
    try:
        outline(source)
    except SyntaxError as error:
        return error.msg
    return ""


def _salted(code: CodeType, salt: Random) -> CodeType:
    constants = [_salted(value, salt) if isinstance(value, CodeType) else value for value in code.co_consts]
    unused = [f"_{salt.getrandbits(32):x}" for _ in range(salt.randint(1, 4))]
    return code.replace(
        co_varnames=_renamed_locals(code, salt),
        co_code=code.co_code + NOP * salt.randint(1, 64),
        co_consts=(*constants, *unused),
        co_names=(*code.co_names, *unused),
        co_firstlineno=salt.randint(1, 999),
    )


def _renamed_locals(code: CodeType, salt: Random) -> tuple[str, ...]:
    if not READS_ITS_LOCALS.isdisjoint(code.co_names):
        return code.co_varnames
    starred = (code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)).bit_count()
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    kept = {*arguments, *code.co_cellvars, *code.co_freevars}
    return tuple(name if name in kept else f"_{salt.getrandbits(64):x}" for name in code.co_varnames)
