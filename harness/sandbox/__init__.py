"""Runs untrusted code in limited, confined processes."""

# The worker's side of judging code. Named here so that a command can preload it before importing numpy.
SUBJECT_WORKER = "harness.calling.worker_main"
