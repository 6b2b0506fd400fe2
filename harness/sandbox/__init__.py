"""Runs untrusted code in limited, confined processes."""

# The worker's side of judging code. Named here so that a command can preload it before importing numpy.
HOST_MODULE = "harness.calling.worker_main"
