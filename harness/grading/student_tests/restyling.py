"""Makes a right rewrite of any solution, to expose tests that demand more than its contract.

It has other private names, error messages and fill values, and calls its libraries more often. Whatever
might be part of the contract, or might change what the code does, is left as it is.
"""

import ast
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import PurePosixPath

Texts = Mapping[PurePosixPath, str]
_Definition = ast.FunctionDef | ast.ClassDef

SMALLEST_FILL, LARGEST_FILL = 1e4, 1e30
LARGEST_HALF = 65504
MESSAGE = "not accepted"
# Library functions that draw no random numbers. With more than so many arguments, they write into one.
_PURE = dict.fromkeys(("exp", "tanh", "sqrt", "sin", "cos"), 1) | {"matmul": 2, "bmm": 2}
_PURE |= {"softmax": 3, "masked_fill": 3, "where": 3, "einsum": 99}
_TWICE = "lambda f: lambda *args, **kwargs: (f(*args, **kwargs), f(*args, **kwargs))[1]"


def restyled(
    texts: Texts, given: Collection[PurePosixPath], named: set[str], told: str, *, keep_fill: bool
) -> dict[PurePosixPath, str]:
    """Students have the files that are `given`, the names that are `named` and the text `told`."""
    trees = {file: ast.parse(text) for file, text in texts.items() if file not in given}
    nodes = [node for tree in trees.values() for node in ast.walk(tree)]
    told = "\n".join([told, *(texts[file] for file in texts if file in given), *_docstrings(nodes)])
    # A fill is part of the contract where an input is compared with it, or a signature shows it.
    shown = (
        part for node in nodes if isinstance(node, ast.Compare | ast.arguments) for part in ast.walk(node)
    )
    restyler = _Restyler(
        _private_names(nodes) - named - set(re.findall(r"\w+", told)),
        {node.name for node in nodes if isinstance(node, _Definition)} | _stored_attributes(nodes),
        told,
        keep_fill or any(map(_fill_in, shown)),
    )
    return {**texts, **{file: ast.unparse(restyler.visit(tree)) for file, tree in trees.items()}}


class _Restyler(ast.NodeTransformer):
    def __init__(self, private: set[str], own: set[str], told: str, keep_fill: bool) -> None:
        self._private, self._own, self._told, self._keep_fill = private, own, told, keep_fill

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for field in ("id", "attr", "name", "asname"):
            if (name := getattr(node, field, None)) in self._private:
                setattr(node, field, f"{name}_restyled")
        return super().generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        if isinstance(node.exc, ast.Call) and len(node.exc.args) == 1:
            node.exc.args = [self._reworded(node.exc.args[0])]
        return self.generic_visit(node)

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        node.msg = node.msg and self._reworded(node.msg)
        return self.generic_visit(node)

    def visit_UnaryOp(self, node: ast.UnaryOp) -> ast.AST:
        fill = _fill_in(node)
        stated = re.findall(r"[-\u2212]\d+(?:\.\d*)?(?:e\+?\d+)?", self._told.replace(",", "").lower())
        if not fill or self._keep_fill or fill in (float(each[1:]) for each in stated):
            return self.generic_visit(node)
        would_overflow = fill <= LARGEST_HALF < 2 * fill
        return ast.UnaryOp(ast.USub(), ast.Constant(fill if would_overflow else 2 * fill))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        name = node.func.attr if isinstance(node.func, ast.Attribute) else ""
        may_write = any(each.arg in ("out", None) for each in node.keywords)
        if len(node.args) <= _PURE.get(name, -1) and name not in self._own and not may_write:
            node.func = ast.Call(ast.parse(_TWICE, mode="eval").body, [node.func], [])
        return node

    def _reworded(self, message: ast.expr) -> ast.expr:
        """A message that students are told of is part of the contract."""
        pieces = [text.strip() for text in _strings(ast.walk(message))]
        is_told = any(len(piece) > 8 and piece in self._told for piece in pieces)
        is_text = isinstance(message, ast.JoinedStr | ast.Constant) and pieces
        return ast.Constant(MESSAGE) if is_text and not is_told else message


def _private_names(nodes: list[ast.AST]) -> set[str]:
    """Those that the solution both makes and uses, and that nothing outside it can know by name."""
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    names = [node for node in nodes if isinstance(node, ast.Name)]
    made = {node.name for node in nodes if isinstance(node, _Definition)} | _stored_attributes(nodes)
    made |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    used = {node.attr for node in attributes if isinstance(node.ctx, ast.Load)}
    used |= {node.id for node in names if isinstance(node.ctx, ast.Load)}
    classes = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    # On any other object, it may be a library's own attribute.
    kept = {node.attr for node in attributes if ast.unparse(node.value) not in ("self", "cls", *classes)}
    kept |= {word for text in _strings(nodes) for word in re.findall(r"\w+", text)}
    for node in nodes:
        if isinstance(node, ast.arg | ast.keyword):
            kept.add(node.arg or "")
        elif isinstance(node, ast.Global | ast.Nonlocal):
            kept.update(node.names)
        elif isinstance(node, ast.Import):
            kept.update(word for each in node.names for word in each.name.split("."))
        elif isinstance(node, ast.Try):  # an import may stand in for a definition
            kept.update(each.name for each in ast.walk(node) if isinstance(each, ast.alias))
    kept |= {"_apply", "_parameters", "_buffers", "_modules", "_backward"}
    return {name for name in made & used - kept if re.match(r"_[^_]", name)}


def _stored_attributes(nodes: list[ast.AST]) -> set[str]:
    return {
        node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
    }


def _fill_in(node: ast.AST) -> float:
    """The size of a large negative number, or else 0."""
    is_negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
    size = getattr(getattr(node, "operand", None), "value", None)
    return (
        size if is_negated and isinstance(size, int | float) and SMALLEST_FILL <= size <= LARGEST_FILL else 0
    )


def _strings(nodes: Iterator[ast.AST] | list[ast.AST]) -> list[str]:
    return [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def _docstrings(nodes: list[ast.AST]) -> Iterator[str]:
    return (ast.get_docstring(node) or "" for node in nodes if isinstance(node, _Definition | ast.Module))
