"""Loads a family's mutants: the built-in ones, and those of an instructor's folders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from harness.base.errors import UsageError, nearest
from harness.base.syntax import is_too_deep
from harness.base.toml_file import read_toml
from harness.mutants.mutant import FORMAT, TIERS, DoesNotApply, Mutant, Variant, apply_edits, why_not_an_id
from harness.properties.family import Family
from harness.properties.reference import Reference

BUILT_IN = Path(__file__).resolve().parent
_BLOCKS = BUILT_IN / "blocks"
References = Mapping[str, Reference]  # by flavour


@dataclass(frozen=True)
class Catalogue:
    """A family's mutants, with the references that they edit."""

    family: Family
    mutants: tuple[Mutant, ...]  # by tier, then by id
    references: References
    files: Mapping[str, Path]  # by id

    def __getitem__(self, mutant_id: str) -> Mutant:
        for mutant in self.mutants:
            if mutant.id == mutant_id:
                return mutant
        raise UsageError(f"There is no mutant `{mutant_id}`. {nearest(mutant_id, self.files)}")

    @property
    def variants(self) -> list[Variant]:
        return [variant for mutant in self.mutants for variant in mutant.variants]

    @property
    def format(self) -> int:
        """The lowest in which a mutant is sure to edit today's references."""
        return FORMAT if self.family.released else 1

    def references_of(self, mutant: Mutant) -> References:
        """A mutant of format 1 keeps editing what it was written for, unless it fits only today's text."""
        if mutant.format > 1 or not (released := self.family.released):
            return self.references
        fits_only_today = _why_not(mutant, released) and not _why_not(mutant, self.references)
        return self.references if fits_only_today else released

    def mutated(self, variants: Sequence[Variant], flavour: str) -> Reference | None:
        """The reference with all `variants` in it. None if one is for another reference, or two clash."""
        pools = [self.references_of(variant.mutant) for variant in variants] or [self.references]
        if flavour not in pools[0] or any(pool is not pools[0] for pool in pools):
            return None
        edits = [variant.edits_on(flavour) for variant in variants]
        reference = pools[0][flavour]
        try:
            source = apply_edits(reference.source, [edit for each in edits for edit in each])
        except DoesNotApply:
            return None
        needed = dict.fromkeys(name for variant in variants for name in self.needed_by(variant.mutant))
        return Reference(flavour, source, reference.spec, tuple(needed)) if all(edits) else None

    def needed_by(self, mutant: Mutant) -> list[str]:
        """The variants of attention in which it shows: by default, the first of its block."""
        formula, folder = self.family.formula, self.files.get(mutant.id, BUILT_IN).parent
        blocks = formula.blocks if folder.parent == _BLOCKS else ()
        own = [name for block in blocks if block.name == folder.name for name in block.variants]
        return [name for name in mutant.needs or own[:1] if name in formula.signature.variants]

    def edited(self, variant: Variant) -> list[Reference]:
        """Each reference that the variant is written for, with it in."""
        return [
            each for name in self.references_of(variant.mutant) if (each := self.mutated([variant], name))
        ]

    def why_not_applicable(self, mutant: Mutant) -> str | None:
        return _why_not(mutant, self.references_of(mutant))

    def require_applicable(self) -> None:
        for mutant in self.mutants:
            if reason := self.why_not_applicable(mutant):
                raise UsageError(f"{self.files[mutant.id]}: {reason}")


def load_catalogue(family: Family, folders: Sequence[Path | str] = ()) -> Catalogue:
    shared = [_BLOCKS / block.name for block in family.formula.blocks if family.shares_mutants]
    built_in = [folder for folder in (*shared, BUILT_IN / family.name) if folder.is_dir()]
    mutants: dict[str, Mutant] = {}
    files: dict[str, Path] = {}
    for path in dict.fromkeys(file for folder in (*built_in, *folders) for file in mutant_files(folder)):
        mutant = (_read_built_in if path.parent in built_in else read_mutant)(path, family.name)
        if mutant.family not in ("", family.name) or family.name in mutant.not_in:
            continue
        # A shared mutant gives way, since it may have reached the family after an instructor chose that id.
        if mutant.id in files and files[mutant.id].parent not in shared:
            raise UsageError(f"{path}: the id `{mutant.id}` is taken by {files[mutant.id]}. Choose another.")
        mutants[mutant.id], files[mutant.id] = mutant, path
    references = {flavour: family.references[flavour] for flavour in family.mutated}
    return Catalogue(family, in_order(mutants.values()), references, files)


def read_mutant(path: Path, family_name: str = "") -> Mutant:
    mutant = read_toml(path, Mutant, FORMAT)
    if filing := mutant.in_family.get(family_name):
        mutant = replace(mutant, id=filing.id or mutant.id, tier=filing.tier or mutant.tier)
    if reason := why_not_an_id(mutant.id):
        raise UsageError(f"{path}: {reason}")
    return mutant


_read_built_in = cache(read_mutant)


def in_order(mutants: Iterable[Mutant]) -> tuple[Mutant, ...]:
    return tuple(sorted(mutants, key=lambda each: (TIERS.index(each.tier), each.generated, each.id)))


def _why_not(mutant: Mutant, references: References) -> str | None:
    for edit in mutant.edits:
        if edit.file:
            return "`file` is for an edit on an assignment's solution. Use --assignment, or remove `file`."
        if edit.reference and edit.reference not in references:
            return f"`reference` cannot be {edit.reference!r}. {nearest(edit.reference, references)}"
    for variant in mutant.variants:
        for flavour, reference in references.items():
            try:
                mutated = apply_edits(reference.source, variant.edits_on(flavour))
            except DoesNotApply as error:
                return (
                    f"in the {flavour} reference, {error}, or give the edit a `reference` "
                    f"({' or '.join(references)}) if it is meant for only one."
                )
            if any(len(edit.replace) > 100 for edit in mutant.edits) and is_too_deep(mutated):
                return "its code nests too deeply. Write it more simply."
    return None


def mutant_files(folder: Path | str) -> list[Path]:
    if not Path(folder).is_dir():
        raise UsageError(f"The mutant folder {folder} does not exist. Check the path.")
    found = sorted(Path(folder).resolve().rglob("*"))
    return [p for p in found if p.name.lower().endswith((".toml", ".toml.txt")) and p.name[0] != "."]
