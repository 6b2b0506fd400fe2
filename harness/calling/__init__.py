"""How code is called: a binding, parsed, drives a back end. It translates, and never repairs or judges."""

# Named here so that a command can have a worker warm up before it imports numpy itself.
SUBJECT_WORKER = f"{__name__}.worker_main"
