"""Names the pitfalls that wrong code behaves like, and says which failed check shows each."""

from collections.abc import Sequence

from harness.engine.pitfall_search import PitfallSearch
from harness.engine.references import ReferencePool
from harness.engine.runner import CheckOutcome, Runner
from harness.engine.similarity import is_distinctive
from harness.mutants.mutant import Mutant
from harness.properties.fault_stages import stage_of
from harness.spec import Capabilities, Feature


def diagnose(runner: Runner, references: ReferencePool, outcomes: Sequence[CheckOutcome]) -> list[Mutant]:
    """Also writes into each outcome the pitfalls that account for it."""
    wrong = [outcome for outcome in outcomes if outcome.failures]
    if not wrong or Feature.ORACLE not in runner.capabilities:
        return []
    search = PitfallSearch(runner, references)
    if any(outcome.status != "hazard" or not runner.rules.graded for outcome in wrong):
        for stage in references.family.stages if not any(outcome.ended for outcome in outcomes) else ():
            search.try_stage(stage)
    for outcome in wrong:
        if not outcome.blocked_by and not search.attribute(outcome):
            search.explain(outcome)
    for outcome in wrong:
        if not outcome.blocked_by and not outcome.pitfalls:
            search.attribute(outcome)
    if runner.rules.graded:
        _report_each_once(runner.capabilities, wrong)
        _unblock_further_faults(runner.capabilities, search, wrong)
    named = list({variant.mutant.id: variant.mutant for variant in search.guess}.values())
    for mutant in named:
        # A pitfall that only shows in blocked checks is a cause of its own after all.
        if not any(mutant.id in outcome.pitfalls for outcome in wrong):
            blocked = (outcome for outcome in wrong if outcome.status == "blocked")
            if shown := next((o for o in blocked if search.shows(mutant, o)), None):
                shown.status, shown.blocked_by, shown.pitfalls = "failed", "", [mutant.id]
    _report_each_once(runner.capabilities, wrong)
    return [mutant for mutant in named if any(mutant.id in outcome.pitfalls for outcome in wrong)]


def _unblock_further_faults(
    capabilities: Capabilities, search: PitfallSearch, wrong: Sequence[CheckOutcome]
) -> None:
    """A blocked check may hide a fault of another stage, which a score by causes must count too."""
    for outcome in wrong:
        stage = stage_of(outcome.check.id)
        causes = [other for other in wrong if not other.blocked_by and other.status != "hazard"]
        named = {stage_of(other.check.id).name for other in causes if other.pitfalls}
        unnamed = {stage_of(other.check.id).name for other in causes if not other.pitfalls}
        # A backward pass that is written by hand may be right for the forward pass that was meant.
        by_hand = stage.name == "gradients" and Feature.AUTOGRAD not in capabilities
        if (
            outcome.status != "blocked"
            or by_hand
            or search.has_right_slopes(stage.name)
            or (named | unnamed) & {stage.name, *stage.disturbed_by}
            or unnamed & set(stage.reads)
        ):
            continue
        if unexplained := search.is_unexplained(stage.name):
            search.try_probes(outcome, stage.name)
        if search.accounts_for(outcome):
            continue
        outcome.pitfalls = search.add_one_for(outcome)
        if outcome.pitfalls or unexplained:
            outcome.status, outcome.blocked_by = "failed", ""


def _report_each_once(capabilities: Capabilities, wrong: Sequence[CheckOutcome]) -> None:
    """Under the first check that fails by more than a rounding error."""
    first: dict[str, CheckOutcome] = {}
    ranked = sorted(
        wrong, key=lambda o: (o.status == "hazard", not is_distinctive(capabilities, o.violation))
    )
    for outcome in ranked:
        if outcome.pitfalls and all(pitfall in first for pitfall in outcome.pitfalls):
            outcome.block(first[outcome.pitfalls[0]])
            for dependant in (other for other in wrong if other.blocked_by == outcome.check.id):
                dependant.blocked_by = outcome.blocked_by
        outcome.pitfalls = [name for name in outcome.pitfalls if first.setdefault(name, outcome) is outcome]
