"""A KV cache by itself."""

from dataclasses import replace

from harness.properties.checks import cache_object, dtypes, state, values
from harness.properties.families._small import small_family, with_trials
from harness.spec.families.cache import FORMULA

_JOINED_RIGHTLY = "Join the chunks along the axis of the positions, and return the keys before the values."

FAMILY = small_family(
    "cache",
    "A KV cache object: append keys and values, and get back all so far; its length, reset and window.",
    FORMULA,
    [
        replace(values.shapes, hint=_JOINED_RIGHTLY, trials=12),
        *with_trials(4, state.deterministic, state.inputs_unmodified),
        cache_object.formula,
        cache_object.reset,
        cache_object.separate_objects,
        cache_object.own_copy,
        cache_object.capacity,
        *with_trials(6, state.non_contiguous, dtypes.float64, dtypes.half_precision),
    ],
    ordinary=("unit",),
    subject_class="harness.calling.cache_subject:CacheSubject",
)
