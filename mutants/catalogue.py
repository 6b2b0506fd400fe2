"""Loads a family's mutants: the built-in ones, and those of an instructor's folders."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.base.errors import UsageError, nearest
from harness.base.toml_file import read_toml
from harness.mutants.mutant import FORMAT, TIERS, DoesNotApply, Mutant, Variant, apply_edits, why_not_an_id


@dataclass(frozen=True)
class Catalogue:
    mutants: tuple[Mutant, ...]  # by tier, then by id
    references: Mapping[str, str]  # the source of each flavour that mutants edit
    files: Mapping[str, Path]  # by id

    def __getitem__(self, mutant_id: str) -> Mutant:
        for mutant in self.mutants:
            if mutant.id == mutant_id:
                return mutant
        raise UsageError(f"There is no mutant `{mutant_id}`. {nearest(mutant_id, self.files)}")

    def source(self, variants: Iterable[Variant], flavour: str) -> str | None:
        """The reference with all `variants` in it. None if one is for another flavour, or two clash."""
        source = self.references[flavour]
        for variant in variants:
            if not (edits := variant.edits_on(flavour)):
                return None
            try:
                source = apply_edits(source, edits)
            except DoesNotApply:
                return None
        return source

    def why_not_applicable(self, mutant: Mutant) -> str | None:
        for edit in mutant.edits:
            if edit.reference and edit.reference not in self.references:
                return f"`reference` cannot be {edit.reference!r}. {nearest(edit.reference, self.references)}"
        for variant in mutant.variants:
            for flavour, reference in self.references.items():
                try:
                    apply_edits(reference, variant.edits_on(flavour))
                except DoesNotApply as error:
                    return (
                        f"in the {flavour} reference, {error}, or give the edit a `reference` "
                        f"({' or '.join(self.references)}) if it is meant for only one."
                    )
        return None

    def require_applicable(self) -> None:
        for mutant in self.mutants:
            if reason := self.why_not_applicable(mutant):
                raise UsageError(f"{self.files[mutant.id]}: {reason}")


def load_catalogue(
    family: str, built_in: Path, references: Mapping[str, Path], folders: Sequence[Path] = ()
) -> Catalogue:
    mutants: list[Mutant] = []
    files: dict[str, Path] = {}
    for path in dict.fromkeys(file for folder in (built_in, *folders) for file in _files_in(folder)):
        mutant = read_toml(path, Mutant, FORMAT)
        if reason := why_not_an_id(mutant.id):
            raise UsageError(f"{path}: {reason}")
        if mutant.family not in ("", family):
            continue
        if mutant.id in files:
            raise UsageError(f"{path}: the id `{mutant.id}` is taken by {files[mutant.id]}. Choose another.")
        mutants.append(mutant)
        files[mutant.id] = path
    mutants.sort(key=lambda mutant: (TIERS.index(mutant.tier), mutant.generated, mutant.id))
    sources = {flavour: path.read_text(encoding="utf-8") for flavour, path in references.items()}
    return Catalogue(tuple(mutants), sources, files)


def _files_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UsageError(f"The mutant folder {folder} does not exist. Check the path.")
    found = sorted(folder.resolve().rglob("*"))
    return [p for p in found if p.name.lower().endswith((".toml", ".toml.txt")) and p.name[0] != "."]
