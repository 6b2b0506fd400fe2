"""Keeps the cost of JAX's compiler within bounds. It compiles each operation again for each shape."""

import os

import jax

from harness.sandbox.confinement import PREPARATIONS

MOST_PROGRAMS = 800  # JAX keeps every one, at over 1 MB
_COMPILED = "/jax/core/compile/backend_compile_duration"
_QUICK_FLAGS = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
_programs = 0


def limit_programs() -> None:
    """Call it between cases."""
    global _programs
    if _programs > MOST_PROGRAMS:
        _programs = 0
        jax.clear_caches()


def compile_quickly() -> None:
    """Most cases are tiny, so compiling is nearly all the time. Call it before JAX first computes."""
    jax.config.update("jax_disable_most_optimizations", True)
    if jax.__version_info__[:2] == (0, 10):  # a flag that XLA does not know ends the process
        os.environ.setdefault("XLA_FLAGS", _QUICK_FLAGS)


def _count(event: str, *_: object, **__: object) -> None:
    global _programs
    _programs += event == _COMPILED


def _fit_for_confinement() -> None:
    """JAX starts no thread until it first computes, so its threads are confined too."""
    jax.config.update("jax_platforms", "cpu")
    os.environ["PJRT_NPROC"] = "1"  # each thread's stack counts as memory


jax.monitoring.register_event_duration_secs_listener(_count)
PREPARATIONS.append(_fit_for_confinement)
