"""Tells the syntax of Python 3.12 to 3.14 from a mistake: in its older spelling, the former parses."""

import re

from harness.grading.intake.imports import parse

_TOKEN = re.compile(
    r"""\#[^\n]*|(?<!\w)(?P<prefix>[bfrtu]{0,2})(?P<quote>\"\"\"|'''|"|')|\w+|.""", re.I | re.S
)
_BRACKETS = r"\[(?:[^\[\]]|\[(?:[^\[\]]|\[[^\[\]]*\])*\])+\]"
_OLDER = (
    (rf"\b((?:def|class)[ \t]+\w+)[ \t]*{_BRACKETS}", r"\1"),  # type parameters
    (rf"(?m)^([ \t]*)type[ \t]+(\w+)[ \t]*(?:{_BRACKETS})?[ \t]*=", r"\1\2 ="),
    (r"(?m)^([ \t]*except\*?)[ \t]+([\w.]+(?:[ \t]*,[ \t]*[\w.]+)+)[ \t]*:", r"\1 (\2):"),
)


def needs_newer_python(source: str) -> bool:
    return not parse(source) and older_spelling(source) is not None


def older_spelling(source: str) -> str | None:
    """Code that binds the same names, and is not fit to run. None if that does not parse either."""
    try:
        older, _ = _code(source, 0, ends="")
    except (SyntaxError, RecursionError):
        return None
    for pattern, replacement in _OLDER:
        older = re.sub(pattern, replacement, older)
    return older if parse(older) else None


def _code(source: str, at: int, ends: str) -> tuple[str, int]:
    """The code up to one of `ends` outside brackets, with its f-strings emptied, and where it stops."""
    kept, depth = [], 0
    while token := _TOKEN.match(source, at):
        text = token[0]
        if depth == 0 and text in ends and not source.startswith("!=", at):
            break
        at = token.end()
        if token["quote"]:
            at = _string_end(source, at, token["quote"], token["prefix"].lower())
            text = 'f"" ' if {"f", "t"} & set(token["prefix"].lower()) else source[token.start() : at]
        depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
        kept.append("" if text.startswith("#") else text)
    return "".join(kept), at


def _string_end(source: str, at: int, quote: str, prefix: str) -> int:
    has_fields = "f" in prefix or "t" in prefix
    while not source.startswith(quote, at):
        pair = source[at : at + 2]
        if not pair or (pair[0] == "\n" and len(quote) == 1):
            raise SyntaxError("the string is not closed")
        if has_fields and pair == "\\N" and "r" not in prefix:
            at = max(at, source.find("}", at)) + 1
        elif (pair[0] == "\\" and pair[1:] not in "{}") or (has_fields and pair in ("{{", "}}")):
            at += 2
        elif has_fields and pair[0] in "{}":
            at = _field_end(source, at)
        else:
            at += 1
    return at + len(quote)


def _field_end(source: str, at: int) -> int:
    """`at` is at a brace of an f-string."""
    expression, end = _code(source, at + 1, ends="}:!")
    expression = expression.strip().removesuffix("=")
    if source[at] == "}" or not expression or not parse(f"[{expression}]"):
        raise SyntaxError("the field holds no expression")
    while not source.startswith("}", end):  # its format, which may have fields too
        if end >= len(source):
            raise SyntaxError("the field is not closed")
        end = _field_end(source, end) if source[end] == "{" else end + 1
    return end + 1
