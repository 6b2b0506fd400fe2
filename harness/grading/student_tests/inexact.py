"""Finds the functions of a solution whose results depend on the order of operations. A cache's do not."""

import ast
from collections.abc import Iterable, Iterator

_INEXACT = frozenset(
    (
        *(
            "@",
            "matmul",
            "bmm",
            "baddbmm",
            "einsum",
            "dot",
            "tensordot",
            "exp",
            "tanh",
            "sin",
            "cos",
            "polar",
        ),
        *("softmax", "Softmax", "log_softmax", "logsumexp"),
        *("scaled_dot_product_attention", "multi_head_attention_forward", "MultiheadAttention"),
    )
)
_MAIN_METHODS = ("forward", "__call__")  # they read the tables that a constructor makes


def inexact_functions(sources: Iterable[str]) -> set[tuple[str, str]]:
    """As (class, method), or (function, function). It goes by names alone."""
    modules = list(map(ast.parse, sources))
    made = [(name, _words(node)) for top in modules for node in ast.walk(top) for name in _made_by(node, top)]
    inexact, size = set(_INEXACT), 0
    while size != len(inexact):
        size = len(inexact)
        inexact |= {name for name, words in made if words & inexact}
    found = set()
    for node in (node for module in modules for node in module.body):
        if isinstance(node, ast.FunctionDef) and _words(node) & inexact:
            found.add((node.name, node.name))
        elif isinstance(node, ast.ClassDef) and _words(node) & inexact:
            methods = [each for each in node.body if isinstance(each, ast.FunctionDef)]
            names = [*_MAIN_METHODS, *(each.name for each in methods if _words(each) & inexact)]
            found |= {(node.name, name) for name in names}
    return found


def _made_by(node: ast.AST, module: ast.Module) -> Iterator[str]:
    """A definition, an attribute or a name of the module. Local names recur, and mean nothing elsewhere."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name != "__init__":
        yield node.name
    for target in node.targets if isinstance(node, ast.Assign) else ():
        for each in target.elts if isinstance(target, ast.Tuple) else [target]:
            if isinstance(each, ast.Attribute):
                yield each.attr
            elif isinstance(each, ast.Name) and node in module.body:
                yield each.id


def _words(node: ast.AST) -> set[str]:
    parts = list(ast.walk(node))
    words = {part.id for part in parts if isinstance(part, ast.Name)}
    words |= {part.attr for part in parts if isinstance(part, ast.Attribute)}
    return words | {"@" for part in parts if isinstance(part, ast.MatMult)}
