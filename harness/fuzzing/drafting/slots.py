"""The places that a binding must fill, and what the code's text says about each."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from harness.calling.describing import Definition
from harness.calling.inspection import DeclaredArgument
from harness.fuzzing.drafting.names import likeness, words_of

Place = Literal["init", "config", "call", "setter"]
NAMESPACE = "types:SimpleNamespace"
SETTER = re.compile("(?:init|set|load)_?(?:weights?|params|parameters)")

_CONFIG = re.compile(r"\b(config|cfg|conf|args|hparams|settings|opts?)\b")
_ANNOTATED_AXES = re.compile(r"""\[[\w.]+,\s*['"](.+?)['"]\]""")  # as in Float[Tensor, "... queries d"]
_DOCSTRING = re.compile(r'(?s)""".*?"""' + r"|'''.*?'''")
_COMMENT = re.compile(r"(?:#[^\n]*\s*)+")
_ARRAY_ATTRIBUTES = {"shape", "size", "dtype", "device", "ndim", "T"}
_KINDS = {
    "array": "Tensor|array|Array",
    "bool": "bool",
    "float": "float",
    "int": r"\bint\b",
    "text": r"\bstr\b",
}
_USES = {  # our name for an argument that the code passes to a function of this name
    "dropout": "[dD]ropout|scaled_dot_product_attention",
    "mask": "masked_fill_?|where|logical_not",
    "E": "Linear",
}


@dataclass(frozen=True, eq=False)
class Slot:
    """An argument of the constructor, the call or a setter, or a field of a config object."""

    name: str
    place: Place
    at: int  # among those of its place
    required: bool
    kind: str  # array, int, float, bool or text; empty if the code does not say
    default: str = ""
    keyword_only: bool = False
    owner: str = ""  # the argument that holds a field, or the setter that takes an argument
    uses: tuple[str, ...] = ()  # our names for it, going by what the code does with it
    notes: str = ""  # what the docstrings and the comments say of it
    axes: tuple[str, ...] = ()  # as documented: B, 1, ..., or ? for any other


def _axis(written: str) -> str:
    if written.startswith(("...", "*", "…")):
        return "..."
    return "1" if written == "1" else "B" if re.match(r"(b|n|bs|bsz)$|batch", written.lower()) else "?"


class Interface:
    """The slots of a class or a function."""

    def __init__(self, definition: Definition, surroundings: str = "") -> None:
        """`surroundings` is the text of the files that it lies among."""
        self.definition, self.surroundings = definition, surroundings
        self.text = "\n".join(source.text for source in definition.sources)
        self._nodes = [node for source in definition.sources for node in ast.walk(ast.parse(source.text))]
        self.configs: dict[str, str] = {}  # for each argument that is one, its class; empty for a dict
        self.slots: list[Slot] = []
        for at, argument in enumerate(definition.init):
            if fields := self._fields(argument):
                self.slots += [self._slot(each, "config", n, argument.name) for n, each in enumerate(fields)]
            else:
                self.slots.append(self._slot(argument, "init", at))
        self.slots += [self._slot(argument, "call", at) for at, argument in enumerate(definition.call)]
        for method in list(filter(SETTER.fullmatch, definition.methods))[:1]:
            self.slots += [
                self._slot(a, "setter", at, method) for at, a in enumerate(definition.methods[method])
            ]

    def _slot(self, argument: DeclaredArgument, place: Place, at: int, owner: str = "") -> Slot:
        name, declared = argument.name, argument.annotation or argument.kind
        kind = next((kind for kind, pattern in _KINDS.items() if re.search(pattern, declared)), "")
        return Slot(
            name,
            place,
            at,
            argument.required,
            kind,
            argument.default,
            argument.keyword_only,
            owner,
            uses=tuple(self._uses(name)),
            notes=" ".join(self._passages(name, "", "")),
            axes=self._axes(argument),
        )

    def _fields(self, argument: DeclaredArgument) -> list[DeclaredArgument]:
        """What the code reads from an argument, if that is a config."""
        by_attribute, by_key = [], []
        for node in self._nodes:
            match node:
                case ast.Attribute(owner, field, ast.Load()) if _last_name(owner) == argument.name:
                    by_attribute.append(field)
                case ast.Call(ast.Name("getattr"), [owner, ast.Constant(str(field)), *_]):
                    if _last_name(owner) == argument.name and likeness("dropout", field) == 1:
                        by_attribute.append(field)
                case ast.Subscript(owner, ast.Constant(str(key))) if _last_name(owner) == argument.name:
                    by_key.append(key)
        read = list(dict.fromkeys(by_key or by_attribute))
        is_named = is_config(argument.name)
        if not read or not (argument.required or is_named) or (_ARRAY_ATTRIBUTES & {*read} and not is_named):
            return []
        fitting = [
            c for c in self.definition.configs if {*read} <= {*c.attributes, *(a.name for a in c.arguments)}
        ]
        fitting.sort(key=lambda each: each.new.rpartition(":")[2] != argument.kind)
        if not by_key and fitting and (kind := fitting[0]).arguments:
            self.configs[argument.name] = kind.new
            is_derived = not {*read} <= {each.name for each in kind.arguments}
            # A head's width must agree with the other sizes, for code that does read it.
            return [
                a
                for a in kind.arguments
                if a.required or is_derived or a.name in read or likeness("D", a.name) == 1
            ]
        self.configs[argument.name] = "" if by_key else NAMESPACE
        return [DeclaredArgument(field, True, True, "") for field in read]

    def _uses(self, name: str) -> Iterator[str]:
        copies = (
            node for node in self._nodes if isinstance(node, ast.Assign) and _last_name(node.value) == name
        )
        names = {name, *(_last_name(node.targets[0]) for node in copies)} - {""}
        for node in self._nodes:
            if isinstance(node, ast.Call):
                keywords = [each.value for each in node.keywords if each.arg in ("p", "dropout_p")]
                passed = keywords or node.args[1:2] if _last_name(node.func) == "dropout" else node.args[:1]
                if any(
                    _last_name(inner) in names for value in passed + keywords for inner in ast.walk(value)
                ):
                    yield from (ours for ours, f in _USES.items() if re.fullmatch(f, _last_name(node.func)))
            elif isinstance(node, ast.BinOp) and isinstance(node.op, ast.FloorDiv | ast.Mod):
                yield from ["H"] * (_last_name(node.right) in names)

    def _passages(self, name: str, before: str, after: str, comments: bool = True) -> Iterator[str]:
        """What follows each such mention of it in a docstring or a comment, up to the next argument's."""
        others = [each.name for each in (*self.definition.init, *self.definition.call) if each.name != name]
        ends = [r"\n\s*\n", r"[Rr]eturns?\b", *(rf"\n\W*(?:param )?{other}\s*[:(]" for other in others)]
        own = self.definition.sources[0].text if self.definition.sources else ""
        for passage in _DOCSTRING.findall(own) + _COMMENT.findall(own) * comments:
            for found in re.finditer(rf"(?m){before}\b{name}\b`*{after}", passage):
                yield re.split("|".join(ends), passage[found.end() :])[0][:240]

    def _axes(self, argument: DeclaredArgument) -> tuple[str, ...]:
        """Only from where it is introduced: a comment on a later step may give some other array's shape."""
        name = argument.name
        texts = [f"({', '.join(axes.split())})" for axes in _ANNOTATED_AXES.findall(argument.annotation)]
        texts += self._passages(name, r"^\W*(param )?(\w+, )*", r"(?=[\w, ]*:|\s*[(\[-])")
        texts += [re.split(r"\w\.\s|;", text)[0] for text in self._passages(name, "", "", comments=False)]
        for text in texts:
            written = re.findall(r"[\[(]([^\[\]()]+,[^\[\]()]+)[\])]", text)
            for axes in (each for each in written if not re.search("optional|Tensor|default", each)):
                return tuple(_axis(each.strip()) for each in axes.split(","))
            if rank := re.search(r"\b([2-4])-?[dD]\b", text):
                return ("?",) * int(rank[1])
        return ()


def is_config(name: str) -> bool:
    return _CONFIG.search(words_of(name)) is not None


def _last_name(node: ast.AST) -> str:
    """`config` for both `config` and `self.config`."""
    return node.id if isinstance(node, ast.Name) else node.attr if isinstance(node, ast.Attribute) else ""
