"""Writes a mutant as a catalogue file."""

import ast
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import tomlkit
from msgspec.structs import replace

from harness.base.errors import UsageError
from harness.base.saving import save_new
from harness.calling.binding import Binding
from harness.mutants.catalogue import Catalogue, References
from harness.mutants.mutant import Edit, Mutant, why_not_an_id
from harness.mutating.edits import derive_edits, edits_from_copy, for_flavours


def draft(mutant_id: str, catalogue: Catalogue, copy: Path | None) -> Mutant:
    """With the edits that `copy` has, or else a fault that works as it stands."""
    require_free_id(mutant_id, catalogue.files)
    family = catalogue.family
    if copy:
        edits, pool = edits_from_copy(copy, catalogue.references, catalogue.family.released)
        version = catalogue.format if pool is catalogue.references else 1
        return Mutant(mutant_id, re.sub("[-_]", " ", mutant_id), tuple(edits), version, family.name)
    edits = _halving(catalogue.references, family.reference_spec.binding)
    return replace(halving_mutant(mutant_id, edits), format=catalogue.format, family=family.name)


def require_free_id(mutant_id: str, files: Mapping[str, Path]) -> None:
    if reason := why_not_an_id(mutant_id):
        raise UsageError(reason)
    if mutant_id in files:
        raise UsageError(f"The id `{mutant_id}` is taken by {files[mutant_id]}. Choose another.")


def halving_mutant(mutant_id: str, edits: Sequence[Edit]) -> Mutant:
    return Mutant(
        mutant_id,
        "the result is halved",
        tuple(edits),
        hint="Look for a stray factor in what you return.",
        test_hint="Compare the result with your own formula.",
    )


def save_mutant(mutant: Mutant, folder: Path) -> Path:
    path = folder / f"{mutant.id}.toml"
    if not save_new(path, _toml(mutant)):
        raise UsageError(f"{path} exists already, and was left as it is. Choose another id.")
    return path


def _halving(references: References, binding: Binding) -> list[Edit]:
    """Halves what the target returns: it is a function, or a class."""
    edits = {}
    for flavour, reference in references.items():
        source = reference.source
        entry = _named(ast.parse(source).body, binding.target)
        entry = _named(entry.body, binding.method or "forward") if isinstance(entry, ast.ClassDef) else entry
        last = entry.body[-1]
        assert isinstance(last, ast.Return) and last.value
        results = ast.get_source_segment(source, last.value)
        is_plain = isinstance(last.value, ast.Tuple) or len(binding.returns) == 1
        halved = (
            f"0.5 * {results}" if is_plain else f"[0.5 * x if hasattr(x, 'shape') else x for x in {results}]"
        )
        lines = source.splitlines(keepends=True)
        lines[last.lineno - 1 : last.end_lineno] = [f"{' ' * last.col_offset}return {halved}\n"]
        edits[flavour] = derive_edits(source, "".join(lines))
    return for_flavours(edits, references)


def _named(body: list[ast.stmt], name: str) -> ast.FunctionDef | ast.ClassDef:
    return next(n for n in body if isinstance(n, ast.FunctionDef | ast.ClassDef) and n.name == name)


def _toml(mutant: Mutant) -> str:
    document = tomlkit.document()
    keys = ["format", "id", "family", "tier", "title", *(["generated", "test_hint"] * mutant.generated)]
    document.update({key: getattr(mutant, key) for key in keys if getattr(mutant, key)})
    if not mutant.generated:
        document["hint"] = tomlkit.item(mutant.hint).comment("for code with this fault")
        document["test_hint"] = tomlkit.item(mutant.test_hint).comment("for tests that miss it")
    document["edits"] = msgspec.to_builtins(list(mutant.edits))
    return tomlkit.dumps(document).replace("\n\n[[edits]]\n", "\n[[edits]]\n")
