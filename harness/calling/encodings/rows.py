"""Moves an array between a case's padded rows and the code's form of them: padded, packed or in a cache."""

from dataclasses import replace

from harness.calling.call_entries import ArrayEntry
from harness.calling.call_spec import CallSpec
from harness.calling.encodings.kv_cache import CACHED, layout_of
from harness.calling.encodings.packing import pack, packed_sizes, token_axes, unpack
from harness.calling.layout import ArrayLayout
from harness.spec import BATCH, SOURCE, Array, Axes, Case
from harness.spec.ragged import KV_CACHE, PACKED, is_set


def is_packed(spec: CallSpec, case: Case) -> bool:
    return PACKED in spec.options and is_set(case, PACKED)


def is_cached(spec: CallSpec, case: Case) -> bool:
    """A cache has no backward pass."""
    return KV_CACHE in spec.options and is_set(case, KV_CACHE) and not case.upstream


def to_theirs(spec: CallSpec, entry: ArrayEntry, array: Array, case: Case) -> Array:
    if entry.name in CACHED and is_cached(spec, case):
        return in_own_sizes(entry, layout_of(case).cache(entry.name), case)
    if axes := _packed_axes(spec, entry, case):
        return entry.layout.to_theirs(pack(case, axes, array), packed_sizes(case, axes))
    if entry.name == "query" and is_cached(spec, case):
        array = layout_of(case).queries()
    return entry.layout.to_theirs(array, case.sizes, expand=entry.name != "torch_mask")


def to_ours(spec: CallSpec, entry: ArrayEntry, label: str, array: Array, case: Case) -> Array:
    """Of a result or a gradient."""
    if axes := _packed_axes(spec, entry, case):
        return unpack(case, axes, entry.layout.to_ours(label, array, packed_sizes(case, axes)))
    return entry.layout.to_ours(label, array, case.sizes)


def in_own_sizes(entry: ArrayEntry, array: Array, case: Case) -> Array:
    """Keys or values with other numbers of rows and tokens than the case's, in the code's layout."""
    return cache_axes(entry).to_theirs(array, {**case.sizes, BATCH: len(array), SOURCE: array.shape[2]})


def cache_axes(entry: ArrayEntry) -> ArrayLayout:
    """Keys that are packed as B*S have two axes there when they are paged."""
    axes: list[Axes] = []
    for axis in entry.layout.theirs:
        axes += [(BATCH,), (SOURCE,)] if axis == (BATCH, SOURCE) else [axis]
    return replace(entry.layout, theirs=tuple(axes))


def _packed_axes(spec: CallSpec, entry: ArrayEntry, case: Case) -> Axes:
    return token_axes(spec.signature, entry.name) if is_packed(spec, case) else ()
