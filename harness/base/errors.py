"""The two ways in which a command ends without a verdict, and help with wording them."""

import difflib
from collections.abc import Iterable


class UsageError(Exception):
    """Bad usage or unreadable input (exit 2). The message names the cause and the fix."""


class HarnessError(Exception):
    """A fault of the harness itself (exit 3). It is never scored against anyone."""


def too_deep(source: object) -> UsageError:
    return UsageError(f"{source} nests its lists or tables too deeply. Check that it is the right file.")


def nearest(name: str, valid: Iterable[str]) -> str:
    """The end of a message about a name that is not valid."""
    names = sorted(valid)
    by_lower = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(name.lower(), by_lower, n=1, cutoff=0.5)
    guess = f"Did you mean `{by_lower[close[0]]}`? " if close else ""
    return f"{guess}Valid: {', '.join(names) or 'none'}."
