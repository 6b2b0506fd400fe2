"""A mutant: a few exact find-and-replace edits that put one pitfall into a reference implementation."""

import difflib
import re
from collections.abc import Iterable
from typing import Annotated, Literal

import msgspec

FORMAT = 2  # its edits are for today's references, and those of format 1 for the released ones
Tier = Literal["required", "scored", "stretch"]
TIERS: tuple[Tier, ...] = ("required", "scored", "stretch")


def why_not_an_id(text: str) -> str:
    if re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", text):
        return ""
    return f"`{text}` cannot be an id. Use up to 64 ASCII letters, digits, `-` and `_`."


class Edit(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Replaces one exact piece of a reference's text."""

    find: Annotated[str, msgspec.Meta(min_length=1)]
    replace: str
    reference: str = ""  # a flavour; by default, each reference that the family's mutants edit
    variant: str = ""  # edits without one belong to every variant
    file: str = ""  # of an assignment's solution; by default, whichever holds the text


class Filing(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The id or tier that a shared mutant has in one family."""

    id: str = ""
    tier: Tier | None = None


class Mutant(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One pitfall: the keys of its file, which docs/mutants.md explains."""

    id: str
    title: str
    edits: Annotated[tuple[Edit, ...], msgspec.Meta(min_length=1)]
    format: Annotated[int, msgspec.Meta(ge=1)] = 1
    family: str = ""  # by default, the family that it is loaded for
    tier: Tier = "scored"
    symptom: str = ""
    hint: str = ""  # how to fix code that behaves like it
    test_hint: str = ""  # the kind of test that kills it
    generated: bool = False  # by mutmut: it grades tests, and is never named as a pitfall
    stage: str = ""  # the only one whose checks can show it, if that is so: "gradients" or "dropout"
    common: bool = False  # it is tried first, and so is named where another gives the same results
    needs: tuple[str, ...] = ()  # the variants of attention that must be on for it to show
    not_in: tuple[str, ...] = ()  # the families that have its block, and in which it cannot show
    in_family: dict[str, Filing] = {}

    @property
    def variants(self) -> tuple["Variant", ...]:
        names = dict.fromkeys(edit.variant for edit in self.edits if edit.variant) or {"": None}
        return tuple(Variant(self, name) for name in names)


class Variant(msgspec.Struct, frozen=True):
    """One of the ways in which a mutant's pitfall is written."""

    mutant: Mutant
    name: str

    @property
    def label(self) -> str:
        return f"{self.mutant.id}.{self.name}" if self.name else self.mutant.id

    def edits_on(self, flavour: str) -> list[Edit]:
        """Empty if this variant is not written for that reference."""
        edits = [edit for edit in self.mutant.edits if edit.reference in ("", flavour)]
        if self.name and not any(edit.variant == self.name for edit in edits):
            return []
        return [edit for edit in edits if edit.variant in ("", self.name)]


class DoesNotApply(Exception):
    """An edit's `find` is not in the source exactly once."""


def apply_edits(source: str, edits: Iterable[Edit]) -> str:
    for edit in edits:
        if (count := source.count(edit.find)) != 1:
            advice = "Add text around it" if count else "Copy it exactly from the reference"
            raise DoesNotApply(f"find = {edit.find!r} matches {count} times, and must match once. {advice}")
        source = source.replace(edit.find, edit.replace)
    return source


def diff_lines(reference: str, mutated: str, context: int = 3) -> list[str]:
    """A unified diff. Its first two lines name the sides."""
    before, after = reference.splitlines(), mutated.splitlines()
    return list(difflib.unified_diff(before, after, "reference", "mutant", n=context, lineterm=""))
