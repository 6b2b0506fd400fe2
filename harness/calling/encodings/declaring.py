"""Checks that a binding which declares packing or a cache also passes what the code needs to read them."""

from harness.calling.call_entries import EntryParser
from harness.calling.call_spec import CallSpec
from harness.calling.errors import BindingError
from harness.spec import BATCH, QUERIES, SOURCE, WEIGHTS, ragged
from harness.spec.ragged import APART, APPEND, CACHE_ROPE, KV_CACHE, OFF, PACKED, PAGE_SIZE, SLOPES_FORM

_DECLARED_BY = {
    f'{PACKED} = "{ragged.TOGETHER}"': (PACKED, ragged.PACKING_VARIABLES),
    f'{KV_CACHE} = "{ragged.RAGGED}"': (KV_CACHE, ragged.CACHE_VARIABLES),
}
# For a word of an option's value, the variables of which one must be passed.
_NEEDS: dict[str, dict[str, tuple[str, ...]]] = {
    PACKED: {ragged.TOGETHER: ("cu_seqlens", "cu_seqlens_q", "cu_seqlens_k"), APART: ("cu_seqlens_k",)},
    KV_CACHE: {
        **dict.fromkeys((ragged.RAGGED, ragged.EVEN), ("cache_seqlens", "cu_seqlens_k")),
        ragged.PAGED: ("block_table",),
        ragged.INDEXED: ("cache_batch_idx",),
        ragged.LEFTPAD: ("cache_leftpad",),
    },
    APPEND: dict.fromkeys(("each", "one"), ("new_keys",)),
    CACHE_ROPE: dict.fromkeys(("interleaved", "half"), ("rotary_cos",)),
    SLOPES_FORM: dict.fromkeys(("shared", "by_row"), ("alibi_slopes",)),
}


def check_encodings(spec: CallSpec, parser: EntryParser) -> None:
    """Also ties T to S, for sequences that always have as many queries as keys."""
    passed, options = spec.called_with - spec.carried | spec.given, spec.options
    for line, (option, variables) in _DECLARED_BY.items():
        for name in sorted(passed.intersection(variables)) if option not in options else ():
            raise BindingError("call", f"`{name}` needs the option `{option}`. Add `{line}` under [options].")
    for option, needs in _NEEDS.items():
        words = (word for value in options.get(option, ()) for word in str(value).split())
        for word in (word for word in words if word in needs and passed.isdisjoint(needs[word])):
            raise BindingError(f"options.{option}", f"for {word!r}, pass `{needs[word][0]}` in `call`.")
    if not all(type(size) is int and 0 < size <= 1 << 14 for size in options.get(PAGE_SIZE, ())):
        raise BindingError(f"options.{PAGE_SIZE}", "give whole numbers from 1 to 16,384.")
    if not (encodings := [name for name in (PACKED, KV_CACHE) if set(options.get(name, [OFF])) != {OFF}]):
        return
    if spec.fixed.get(BATCH) == 1 and BATCH not in spec.binding.sizes:
        advice = 'Write packed tokens as "query:B*T,H,D", and a cache\'s rows or pages as B.'
        raise BindingError("call", f"an array lacks the axis B, which would leave one sequence. {advice}")
    if not spec.takes_a_mask and all(OFF in options[name] for name in encodings):
        raise BindingError(f"options.{encodings[0]}", f"with {OFF!r}, the code needs a mask. Pass one.")
    if not spec.takes_a_mask and WEIGHTS in spec.outputs:
        raise BindingError("returns", f"weights are not read with `{encodings[0]}`. Write `_` for them.")
    if PACKED in encodings and APART not in options[PACKED]:
        parser.tie(QUERIES, SOURCE)
    if APART in options.get(PACKED, ()) and "keys" not in spec.given:
        raise BindingError(f"options.{PACKED}", f"self-attention is packed {ragged.TOGETHER!r}.")
