"""Keys and values that lie in a cache with room to spare, in rows or in pages."""

import zlib
from math import prod

import numpy as np

from harness.spec import MASK, QUERIES, SOURCE, Capabilities, Case, Scalar, Signature
from harness.spec.block import Options, Probe, Random, Sizes
from harness.spec.blocks.documents import DOCUMENTS
from harness.spec.blocks.ragged_rows import (
    OF_PADDING,
    RaggedRows,
    goes_by_position,
    key_lengths,
    pads_on_the_left,
    with_key_lengths,
)
from harness.spec.ragged import (
    APPEND,
    CACHE_OPTIONS,
    CACHE_ROPE,
    CACHE_VARIABLES,
    EVEN,
    INDEXED,
    KV_CACHE,
    LEFTPAD,
    OFF,
    PACKED,
    PAGE_SIZE,
    PAGED,
    RAGGED,
    ROTARY_STEP,
    STALE,
    WHOLE,
    appended,
    cache_form,
    is_set,
    token_constants,
)

FORMS = (
    *(RAGGED, f"{RAGGED} {PAGED}", EVEN, f"{RAGGED} {INDEXED}", f"{RAGGED} {LEFTPAD}"),
    *(f"{RAGGED} {INDEXED} {LEFTPAD}", WHOLE, f"{WHOLE} {INDEXED}", f"{WHOLE} {PAGED}"),
)
_SHORT = 64  # a source that may grow at little cost
_MOST_PRODUCTS = 1 << 19  # in the scores of a case that is lengthened to span several pages
_ON = OFF.__ne__


def _probe(stage: str, word: str = "", length: int = 12, append: str = "", rope: str = "") -> Probe:
    def is_its_form(form: Scalar) -> bool:
        return form != OFF and word in str(form)

    usable = {name: value.__eq__ for name, value in ((APPEND, append), (CACHE_ROPE, rope)) if value}
    return Probe(stage, (MASK,), {QUERIES: 4, SOURCE: length}, {KV_CACHE: is_its_form, **usable})


class KvCache(RaggedRows):
    """It changes no result: a row reads its own tokens, wherever they lie and whatever lies beside them."""

    options = {
        KV_CACHE: (OFF, *FORMS),
        PAGE_SIZE: (16,),
        APPEND: (OFF, "each", "one"),  # a new key for each query, or one in all
        CACHE_ROPE: (OFF, "interleaved", "half"),
        STALE: ("numbers",),
    }
    large_options = {STALE: ("nan",)}
    comes_with = dict.fromkeys(CACHE_OPTIONS[1:], KV_CACHE)
    variables = CACHE_VARIABLES
    variants = {KV_CACHE: CACHE_OPTIONS}
    switch, breaks = KV_CACHE, OF_PADDING
    probes = (
        _probe("cache lengths", RAGGED),
        Probe("cache lengths", (MASK,), {QUERIES: 4, SOURCE: 12}, {KV_CACHE: _ON, "causal": bool}),
        _probe("pages", PAGED, 600),
        # Only in rows that nearly fill their pages does a mask that is aligned to those hide anything.
        Probe("causal", (), {SOURCE: 765}, {KV_CACHE: lambda form: PAGED in str(form), "causal": bool}),
        *(_probe("cache rows", word) for word in (INDEXED, LEFTPAD)),
        _probe("appending", append="each"),
        *(_probe("cache rotary", append="each", rope=each) for each in ("interleaved", "half")),
    )

    def is_on(self, signature: Signature, case: Case) -> bool:
        return is_set(case, KV_CACHE)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """Many paged cases span several pages, however large those are."""
        if PAGED in str(options.get(KV_CACHE)):
            page, draw = int(str(options[PAGE_SIZE])), zlib.crc32(repr(sorted(sizes.items())).encode())
            longer = _with_source(max(sizes[SOURCE], page + 1 + draw // 2 % (2 * page)), sizes, capabilities)
            work = prod(longer[axis] for axis in capabilities.signature.largest) * longer["D"]
            if draw % 2 and work <= _MOST_PRODUCTS:
                sizes = longer
        return self.fit_large(sizes, options, capabilities)

    def fit_large(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        if (form := options.get(KV_CACHE, OFF)) == OFF:
            return sizes
        queries, source = sizes[QUERIES], sizes[SOURCE]
        if options.get(PACKED, OFF) == OFF and source <= queries and not _is_square(capabilities):
            source = queries + source * (source <= _SHORT)  # so that rows have a past
        if form == f"{WHOLE} {PAGED}":
            source += -source % int(str(options[PAGE_SIZE]))
        if OFF not in (options[APPEND], options[CACHE_ROPE]) and sizes["D"] < ROTARY_STEP:
            sizes = sizes | dict.fromkeys(capabilities.tied_to("D"), ROTARY_STEP + sizes["D"] % 4 * 8)
        return _with_source(source, sizes, capabilities)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if not is_set(case, KV_CACHE):
            return case
        if is_set(case, PACKED) and RAGGED not in cache_form(case):
            return case.with_options(**{KV_CACHE: OFF})
        if appended(case) > case.sizes[SOURCE]:
            case = case.with_options(**{APPEND: "one"})
        if not appended(case) or case.sizes["D"] < ROTARY_STEP:
            case = case.with_options(**{CACHE_ROPE: OFF})
        return self.placed(case)

    def placed(self, case: Case) -> Case:
        if not (form := cache_form(case)) or is_set(case, PACKED) or MASK not in case.arrays:
            return case
        on_the_left, source = pads_on_the_left(case), case.sizes[SOURCE]
        lengths = key_lengths(case, on_the_left)
        if goes_by_position(case):
            lengths = np.where(lengths, np.maximum(lengths, case.sizes[QUERIES]), 0)
        lengths = np.clip(lengths, appended(case), source)
        if RAGGED not in form or token_constants(case):
            lengths[:] = source
        return with_key_lengths(case, lengths, on_the_left)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if not (form := cache_form(case)):
            return True
        source = case.sizes[SOURCE]
        if is_set(case, PACKED):
            return RAGGED in form
        fills_its_pages = form != [WHOLE, PAGED] or source % case.option(PAGE_SIZE) == 0
        can_turn = not is_set(case, CACHE_ROPE) or (appended(case) and case.sizes["D"] >= ROTARY_STEP)
        return bool(fills_its_pages and can_turn and appended(case) <= source) and super().admits(
            case, capabilities
        )


def _is_square(capabilities: Capabilities) -> bool:
    return QUERIES in capabilities.tied_to(SOURCE) or DOCUMENTS in capabilities.arrays


def _with_source(length: int, sizes: Sizes, capabilities: Capabilities) -> Sizes:
    axes = (QUERIES, SOURCE) if _is_square(capabilities) else (SOURCE,)
    return capabilities.resolve(sizes | dict.fromkeys(axes, length))
