"""The cases that show RoPE's scalings for a longer context. `rope_table.py` has their formulas."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

import numpy as np

from harness.base.errors import UsageError
from harness.spec import QUERIES, SOURCE, Array, Capabilities, Case, Scalar
from harness.spec.block import Block, Omission, Options, Probe, Random, Sizes, Slot
from harness.spec.blocks.cache import CHUNK_STARTS
from harness.spec.blocks.rope_table import PLAIN, ROPE_SCALING, RopeTable, parsed, table_of
from harness.spec.blocks.rotary import LAYOUTS, MROPE_POSITIONS, call_lengths, longest, suited

# The scenario of a case in which a cache holds keys that were turned by other frequencies than the latest.
RESCALED_CACHE = "rescaled cache"
# The trained lengths up to which a small case's sequence is made as long, with scores and without.
_AFFORDABLE, _AFFORDABLE_ALONE = 256, 1 << 14
_LONG, _BESIDE_THE_LIMIT = 15, 33  # drawn lengths


def _table(kind: str, factor: float, trained: int, **more: object) -> Scalar:
    return {"rope_type": kind, "factor": factor, "original_max_position_embeddings": trained, **more}


_TABLES: dict[str, tuple[Scalar, ...]] = {
    "linear": ({"rope_type": "linear", "factor": 3.0},),
    "dynamic": (_table("dynamic", 3.0, 4),),
    "yarn": (
        _table("yarn", 4.0, 64),
        _table("yarn", 8.0, 128, beta_fast=8, beta_slow=2, truncate=False, mscale=1.0, mscale_all_dim=0.5),
        _table("yarn", 2.0, 16, attention_factor=0.8),
    ),
    "llama3": (_table("llama3", 8.0, 64, low_freq_factor=0.5, high_freq_factor=8.0),),
    "longrope": (_table("longrope", 4.0, 4, short_factor=[1.0, 1.2, 1.5], long_factor=[1.1, 2.5, 4.0]),),
}
# What is tried on code whose binding declares no scaling.
_FACTORS = (4.0, 8.0, 2.0, 32.0, 16.0, 40.0)
_TRAINED = (8192, 4096, 2048, 32768, 1024, 512, 256, 128, 64, 32, 16)
_USUAL_KEYS: dict[str, dict[str, float]] = {
    "yarn": {},
    "llama3": {"low_freq_factor": 1.0, "high_freq_factor": 4.0},
    "dynamic": {},
}
# With these a rotation is on, and has several pairs.
TURNING: dict[str, tuple[Scalar, ...]] = {"rope": LAYOUTS, "rotary_dim": ("D", "max(2, D - 2)", "Dr")}


def probe_for(stage: str, wanted: Callable[[RopeTable], bool], length: int = 8) -> Probe:
    """Wide enough for each band of frequencies to have a pair."""
    options = {"rope": lambda layout: layout != "none", ROPE_SCALING: lambda value: wanted(parsed(value))}
    return Probe(stage, sizes={"D": 16, "Dr": 16, QUERIES: length, SOURCE: length}, options=options)


def _is(kind: str) -> Callable[[RopeTable], bool]:
    return lambda table: table.kind == kind


class RopeScaling(Block):
    """Takes positions to the trained length and past it. The rotary blocks apply the table."""

    slot, last_in_slot = Slot.TRANSFORM, True
    options = {ROPE_SCALING: (None, *(tables[0] for tables in _TABLES.values()))}
    variants = {f"{kind}_scaling": (ROPE_SCALING,) for kind in _TABLES}
    variant_values = {
        name: {ROPE_SCALING: tables, **TURNING}
        for name, tables in zip(variants, _TABLES.values(), strict=True)
    }
    # `fit` takes the second length just past the trained one, and the third well past it.
    probes = tuple(probe_for(f"{kind} RoPE", _is(kind), length) for kind in _TABLES for length in (8, 17, 40))

    def omissions(self, case: Case) -> Iterable[Omission]:
        if case.option("rope", case.option("layout", "none")) == "none":
            return
        linear = {"rope_type": "linear"}
        yield Omission(lambda factor: {ROPE_SCALING: linear | {"factor": factor}}, _FACTORS, is_real=True)
        for kind, more in _USUAL_KEYS.items():
            lengths = (n for n in _TRAINED if kind != "dynamic" or n < call_lengths(case).max())
            tables = [_table(kind, factor, trained, **more) for trained in lengths for factor in _FACTORS]
            yield Omission(lambda table: {ROPE_SCALING: table}, tables)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        """Code that takes no positions gets to the trained length only by a sequence that long."""
        table, drawn, roles = table_of(options), sizes[SOURCE], capabilities.signature.roles
        affordable = _AFFORDABLE if "scores" in capabilities.signature else _AFFORDABLE_ALONE
        if 0 < table.trained <= affordable and drawn >= _LONG and not _movable(options, capabilities):
            beside = table.trained + drawn % 3
            length = beside if drawn <= _BESIDE_THE_LIMIT else max(drawn, table.trained + drawn % 61)
            length = min(length, longest(sizes, options, capabilities))
            if length > max(drawn, 64):
                sizes = sizes | {axis: 1 for axis, role in roles.items() if role in ("batch", "heads")}
            along = [axis for axis in (QUERIES, SOURCE) if sizes.get(axis) == drawn]
            sizes = capabilities.resolve(sizes | dict.fromkeys(along, length))
        return self.fit_large(sizes, options, capabilities)

    def fit_large(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        _require_agreement(capabilities)
        table = table_of(options)
        if not table.depends_on_length:
            return sizes
        if options.get("chunks") == "single":  # no calls can be joined, to avoid a rescaled cache
            sizes = sizes | {SOURCE: min(sizes[SOURCE], table.trained)}
        if QUERIES in sizes and not _has_one_length(table, sizes, options):
            length = sizes[SOURCE if capabilities.is_free(QUERIES) else QUERIES]
            sizes = sizes | {QUERIES: length, SOURCE: length}
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if (table := table_of(case.options)) is PLAIN:
            return case
        case = replace(case, options=suited(case.options, capabilities))
        room = longest(case.sizes, case.options, capabilities)
        if room > case.option("max_positions"):
            case = case.with_options(max_positions=room)
        if CHUNK_STARTS in case.arrays:
            return case.with_arrays({CHUNK_STARTS: case.arrays[CHUNK_STARTS] & ~_rescalings(case)})
        if not table.trained or random.random_sample() < 0.5:
            return case
        beyond = random.randint(table.trained, max(room, table.trained + 1)) + 1
        length = int(
            random.choice([table.trained * 7 // 8, table.trained, table.trained + 1, beyond, beyond])
        )
        shift = max(0, min(length, room) - int(call_lengths(case).max()))
        name = _movable(case.options, capabilities)
        if name == "offset":
            return case.with_options(offset=case.option("offset") + shift)
        return case.with_arrays({name: case.arrays[name] + shift}) if name else case

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if not (table := table_of(case.options)).depends_on_length:
            return True
        if CHUNK_STARTS in case.arrays:
            return case.scenario == RESCALED_CACHE or not _rescalings(case).any()
        return QUERIES not in case.sizes or _has_one_length(table, case.sizes, case.options)

    def alike(self, case: Case, other: Case) -> bool:
        if not (table := table_of(case.options)).depends_on_length:
            return True
        first, second = (table.length_seen(call_lengths(each).max()) for each in (case, other))
        return bool(first == second)


def _movable(options: Options, capabilities: Capabilities) -> str:
    """What tells the code where its tokens stand, if that can be anywhere."""
    given = [name for name in (MROPE_POSITIONS, "positions") if name in capabilities.arrays]
    given += ["offset"] * ("offset" in capabilities.open_options)
    return given[0] if given and "chunks" not in options else ""


def _rescalings(case: Case) -> Array:
    """The starts of calls after which other frequencies are to come. Right decoders then disagree."""
    seen = table_of(case.options).length_seen(call_lengths(case))
    starts: Array = case.arrays[CHUNK_STARTS] & np.append(False, seen[:-1] != seen[-1])
    return starts


def _has_one_length(table: RopeTable, sizes: Mapping[str, int], options: Options) -> bool:
    """Otherwise it is a convention whose length counts: the queries', the keys' or each one's own."""
    is_at_the_end = options["align"] == "bottom_right"
    return is_at_the_end or bool(table.length_seen(sizes[QUERIES]) == table.length_seen(sizes[SOURCE]))


def _require_agreement(capabilities: Capabilities) -> None:
    """Between each table and the binding's other options."""
    options, defaults = capabilities.options, capabilities.signature.options
    tables = [table for table in map(parsed, options.get(ROPE_SCALING, ())) if table != PLAIN]
    if tables and "rope" in defaults and set(options.get("rope", ("none",))) == {"none"}:
        raise UsageError(
            f'`{ROPE_SCALING}` needs a rotation to scale. Add rope = "half" or "interleaved" under [options].'
        )
    is_base_given = "base" not in capabilities.default_options - capabilities.open_options
    for table in tables:
        if table.rope_theta and is_base_given and set(options["base"]) != {table.rope_theta}:
            raise UsageError(
                f"`{ROPE_SCALING}` has a `rope_theta`, and the option `base` may differ from it. "
                f"Set base = {table.rope_theta} under [options], or leave `rope_theta` out."
            )
        if table.share_turned != 1 and options.get("rotary_dim") != ("D",):
            raise UsageError(
                f"`{ROPE_SCALING}` has a `partial_rotary_factor`, and the binding gives the rotated width "
                "too. Leave one of them out."
            )
