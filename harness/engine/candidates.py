"""Chooses the mutants that are worth comparing with a subject. Each costs a compilation and a few runs."""

from collections.abc import Sequence

from harness.mutants.catalogue import BUILT_IN, Catalogue
from harness.mutants.mutant import Variant
from harness.spec import Case


class Candidates:
    """A catalogue's variants. Those filed under a block are chosen by where they can show."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._signature = catalogue.family.formula.signature
        self._variants = [variant for variant in catalogue.variants if not variant.mutant.generated]
        folders = {BUILT_IN / "blocks" / b.name: b for b in reversed(catalogue.family.formula.blocks)}
        self._blocks = {name: folders.get(file.parent) for name, file in catalogue.files.items()}

    def at(self, stage: str, cases: Sequence[Case], widely: bool = False) -> list[Variant]:
        """Those that may show on these cases, with the stage's own first.

        Where some name this stage as theirs, the blocks' others are left out, unless `widely`.
        """
        has_its_own = not widely and any(variant.mutant.stage == stage for variant in self._variants)

        blocks = {*filter(None, self._blocks.values())}
        turned_on = {block for block in blocks if any(block.is_on(self._signature, case) for case in cases)}

        def may_show(variant: Variant) -> bool:
            block, only = self._blocks[variant.mutant.id], variant.mutant.stage
            if only != stage and (only or (block and has_its_own)):
                return False
            return not block or block in turned_on

        def is_foreign(variant: Variant) -> bool:
            block = self._blocks[variant.mutant.id]
            own = [probe.stage for probe in block.probes] if block else []
            return bool(own) and stage not in (*own, variant.mutant.stage)

        return sorted(filter(may_show, self._variants), key=lambda v: (is_foreign(v), not v.mutant.common))

    def is_probed(self, variant: Variant) -> bool:
        """Whether its block's probes are made to show it, so that the stages have had their chance at it."""
        mutant = variant.mutant
        return bool(self._blocks[mutant.id]) and mutant.tier != "stretch" and not mutant.stage
