"""The two ways in which a command ends without a verdict."""


class UsageError(Exception):
    """Bad usage or unreadable input (exit 2). The message names the cause and the fix."""


class HarnessError(Exception):
    """A fault of the harness itself (exit 3). It is never scored against anyone."""
