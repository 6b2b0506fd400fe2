"""Whether a count of independent events is too far from its mean to be chance. See docs/training.md."""

from math import log

FALSE_ALARM = 1e-15  # of one test, on one side


def too_few(count: int, tries: int, probability: float) -> bool:
    """By the Chernoff bound: P(X <= count) <= exp(-tries * KL(count / tries, probability))."""
    if count >= tries * probability:
        return False
    if probability == 1:
        return True
    pairs = ((count / tries, probability), (1 - count / tries, 1 - probability))
    divergence = sum(seen * log(seen / expected) for seen, expected in pairs if seen)
    return tries * divergence > -log(FALSE_ALARM)


def too_many(count: int, tries: int, probability: float) -> bool:
    return too_few(tries - count, tries, 1 - probability)
