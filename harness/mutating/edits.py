"""Turns an edited copy of a reference into the short, unique edits of a mutant."""

import ast
import builtins
import io
import re
import tokenize
from collections.abc import Collection, Mapping, Sequence
from difflib import SequenceMatcher
from itertools import product
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.base.syntax import parse_or_raise
from harness.base.text import decode_source, read_bytes
from harness.grading.intake.statements import global_names
from harness.mutants.catalogue import References
from harness.mutants.mutant import DoesNotApply, Edit, apply_edits

MAX_BYTES = 100_000
SIMILAR = 0.5  # the least likeness of a copy to its reference, and of a line to its twin in another one
CONTEXT = 12  # tokens on each side of a change that are tried in every combination
_TOKEN = re.compile(r"\w+|[ ]+|.", re.DOTALL)
_LAYOUT = (tokenize.COMMENT, tokenize.NL, tokenize.INDENT, tokenize.DEDENT, tokenize.ENDMARKER)


class _Statement(NamedTuple):
    """One logical line."""

    rows: range
    text: str  # indented by four spaces a level, without a closing comment
    meaning: tuple[int, str]  # the same however it is laid out


def edits_from_copy(path: Path, *pools: References) -> tuple[list[Edit], References]:
    """The edits for the closest reference, and for each other of its pool that they fit; and that pool."""
    copy = read_copy(path)
    found = (
        (SequenceMatcher(None, each.source.split(), copy.split(), autojunk=False).ratio(), each, pool)
        for pool in pools
        for each in pool.values()
    )
    likeness, closest, pool = max(found, key=lambda candidate: candidate[0])
    if likeness < SIMILAR:
        start = f"harness mutants show --reference {next(iter(pools[0]))}"
        raise UsageError(f"{path} is not an edited copy of a reference. Start from `{start}`.")
    if not (edits := derive_edits(closest.source, copy)):
        raise UsageError(
            f"{path} has the same code as the {closest.flavour} reference. Put the fault in first."
        )
    fitting = [f for f, each in pool.items() if each is closest or _fits(edits, closest.source, each.source)]
    return for_flavours(dict.fromkeys(fitting, edits), pool), pool


def for_flavours(edits: Mapping[str, list[Edit]], references: Collection[str]) -> list[Edit]:
    """Each edit names its reference, unless all the references take the same ones."""
    first = next(iter(edits.values()))
    if all(edits.get(flavour) == first for flavour in references):
        return first
    return [replace(edit, reference=flavour) for flavour, own in edits.items() for edit in own]


def derive_edits(reference: str, edited: str) -> list[Edit]:
    """Changes to comments, docstrings and layout are left out."""
    lines, old, new = reference.splitlines(keepends=True), _statements(reference), _statements(edited)
    matcher = SequenceMatcher(None, [s.meaning for s in old], [s.meaning for s in new], autojunk=False)
    edits, shift = [], 0
    for tag, start, end, new_start, new_end in matcher.get_opcodes():
        if tag != "equal":
            first = old[start].rows.start + shift if start < len(old) else len(lines)
            last = old[end - 1].rows.stop + shift if end > start else first
            before, put = "".join(lines), [statement.text for statement in new[new_start:new_end]]
            lines[first:last] = put
            shift += len(put) - (last - first)
            edits.append(one_edit(before, "".join(lines)))
    return edits


def read_copy(path: Path, tidy: bool = True) -> str:
    """`tidy` gives it the whitespace that our references have."""
    text = decode_source(read_bytes(path, MAX_BYTES))
    if tidy:
        text = "".join(line.rstrip().expandtabs(4) + "\n" for line in text.replace("\xa0", " ").split("\n"))
    try:
        parse_or_raise(text)
    except SyntaxError as error:
        error.filename = error.filename and path.name
        raise UsageError(f"{path} is not valid Python: {error}. Fix that first.") from None
    return text


def _statements(source: str) -> list[_Statement]:
    """All but the docstrings."""
    lines, statements, depth = source.split("\n"), [], 0
    tokens: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        depth += {tokenize.INDENT: 1, tokenize.DEDENT: -1}.get(token.type, 0)
        if token.type == tokenize.NEWLINE:
            if any(each.type != tokenize.STRING for each in tokens):
                (first, _), (last, column) = tokens[0].start, tokens[-1].end
                code = "\n".join([*lines[first - 1 : last - 1], lines[last - 1][:column]]).lstrip()
                text = f"{'    ' * depth}{code}\n"
                statements.append(_Statement(range(first - 1, last), text, (depth, _canonical(code))))
            tokens = []
        elif token.type not in _LAYOUT:
            tokens.append(token)
    return statements


def _canonical(code: str) -> str:
    try:
        return ast.dump(ast.parse(code + " pass" * code.endswith(":")))
    except SyntaxError:  # `else:`, a decorator and the like cannot stand alone
        return "".join(code.split()).replace("'", '"')


def one_edit(before: str, after: str) -> Edit:
    """The change with the least context that makes it unique and lets a reader place it."""
    old, new = _TOKEN.findall(before), _TOKEN.findall(after)
    head = _in_common(old, new)
    tail = _in_common(old[head:][::-1], new[head:][::-1])

    def widened(left: int, right: int) -> Edit:
        start, kept = max(head - left, 0), max(tail - right, 0)
        return Edit("".join(old[start : len(old) - kept]), "".join(new[start : len(new) - kept]))

    def clumsiness(edit: Edit) -> tuple[int, bool, bool, bool, int]:
        find = edit.find
        unbalanced = any(find.count(opening) != find.count(closing) for opening, closing in ("()", "[]"))
        ragged = not re.fullmatch(r"[\w(].*[\w)\]\"]", find, re.DOTALL)
        return find.count("\n"), len(re.findall(r"\w+", find)) < 3, unbalanced, ragged, len(find)

    widths = [*product(range(CONTEXT), repeat=2)]
    widths += [(n, n) for n in range(CONTEXT, len(old) + CONTEXT, CONTEXT)]
    edits = (widened(left, right) for left, right in widths)
    return min((edit for edit in edits if edit.find and _occurs_once(edit.find, before)), key=clumsiness)


def _in_common(old: list[str], new: list[str]) -> int:
    pairs = list(zip(old, new, strict=False))
    return next((at for at, (one, other) in enumerate(pairs) if one != other), len(pairs))


def _occurs_once(find: str, text: str) -> bool:
    return text.find(find) == text.rfind(find)  # count() would miss an overlap


def _fits(edits: Sequence[Edit], reference: str, other: str) -> bool:
    """Whether the edits land on the twin lines of `other`, and use no name that it lacks."""
    try:
        unknown = _unknown_names(apply_edits(other, edits))
    except (DoesNotApply, SyntaxError):
        return False
    for edit in edits:
        mine, theirs = (re.search(f".*{re.escape(edit.find)}.*", text) for text in (reference, other))
        if mine and theirs and SequenceMatcher(None, mine[0].strip(), theirs[0].strip()).ratio() < SIMILAR:
            return False
    return unknown <= _unknown_names(other)


def _unknown_names(source: str) -> frozenset[str]:
    binds, uses = global_names(source)
    return uses.difference(binds, dir(builtins))
