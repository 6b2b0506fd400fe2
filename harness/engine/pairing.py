"""Picks the pairs of mutants to try at a stage that no single one explains. There are a thousand."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, islice

from harness.engine.stage_views import Guess, StageResults, StageViews
from harness.mutants.mutant import Variant

MAX_RANKED_PAIRS = 24


def likely_pairs(
    views: StageViews,
    guess: Guess,
    tried: StageResults,
    earlier: Sequence[StageResults],
    among: list[Variant],
) -> Iterator[Guess]:
    """To add to `guess`, the likeliest first."""
    relevant = [v for v in among if views.subject((*guess, v)) and views.differ(tried, (*guess, v), guess)]
    unexplained = [each for each in earlier if not each.explained]
    # Two that failed to explain an earlier stage cannot do so now.
    failed = {label for each in unexplained for label in each.candidates}
    if not (new := [variant for variant in relevant if variant.label not in failed]):
        return
    # One that explains such a stage by itself, as an inverted mask does, may have hidden another there.
    hidden = [v for v in relevant if v.label in failed and (v.mutant.common or v.mutant.tier == "required")]
    for variant in (v for v in new if any(views.matches(each, (*guess, v)) for each in unexplained)):
        yield from ((variant, other) for other in hidden)
    pairs = [
        (first, second)
        for first, second in combinations(relevant, 2)
        if first.mutant is not second.mutant and not failed >= {first.label, second.label}
    ]
    possible = (pair for pair in _ranked(views, guess, tried, pairs) if views.subject((*guess, *pair)))
    yield from islice(possible, MAX_RANKED_PAIRS)


def _ranked(views: StageViews, guess: Guess, tried: StageResults, pairs: Sequence[Guess]) -> list[Guess]:
    """On a result that one of a pair leaves alone, the subject should be like the other by itself."""
    stage = tried.stage
    further = stage.separating and views.observe(
        replace(stage, name=f"{stage.name}+", cases=stage.separating)
    )
    results = [
        (each, at, key)
        for each in filter(None, (tried, further))
        for at, view in enumerate(each.views)
        for key in {*(view or ()), *views.capabilities.gradient_keys(each.probes[at])}
    ]

    def agreeing(variant: Variant, other: Guess | None) -> set[int]:
        numbered = enumerate(results)
        return {n for n, (each, at, key) in numbered if views.agree(each, at, (*guess, variant), other, key)}

    variants = {variant.label: variant for pair in pairs for variant in pair}
    spares = {label: agreeing(variant, guess) for label, variant in variants.items()}
    matches = {label: agreeing(variant, None) for label, variant in variants.items()}

    def doubt(pair: Guess) -> tuple[int, int]:
        first, second = (variant.label for variant in pair)
        confirmed = (spares[first] & matches[second]) | (spares[second] & matches[first])
        return len((spares[first] | spares[second]) - confirmed), -len(confirmed)

    return sorted(pairs, key=doubt)
