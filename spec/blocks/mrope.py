"""Multimodal RoPE, as in Qwen2-VL: each pair of channels turns by a token's time, height or width."""

from dataclasses import replace

import numpy as np

from harness.base.errors import UsageError
from harness.spec import BATCH, HALF_DTYPES, QUERIES, SOURCE, Capabilities, Case, Feature
from harness.spec.block import Block, Options, Random, Sizes, Slot
from harness.spec.blocks.rope_scaling import TURNING, probe_for
from harness.spec.blocks.rope_table import ROPE_SCALING, parsed, table_of
from harness.spec.blocks.rotary import MROPE_POSITIONS, longest

_THREE = "3"  # an axis of that size
_SECTIONS = {"rope_type": "default", "mrope_section": [4, 1, 2]}


class MultimodalRope(Block):
    """Draws three positions a token, in any order. The table's `mrope_section` shares out the pairs."""

    slot, last_in_slot = Slot.TRANSFORM, True
    constants = {MROPE_POSITIONS: (_THREE, BATCH, SOURCE)}
    stands_for = {MROPE_POSITIONS: ("positions",)}
    variants = {"mrope": (MROPE_POSITIONS, ROPE_SCALING)}
    variant_values = {
        "mrope": {ROPE_SCALING: (_SECTIONS, _SECTIONS | {"mrope_interleaved": True}), **TURNING}
    }
    probes = (
        replace(probe_for("mRoPE", lambda table: bool(table.mrope_section)), arrays=(MROPE_POSITIONS,)),
    )

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        if MROPE_POSITIONS not in capabilities.arrays:
            return sizes
        # A reference takes every array, whatever its tables.
        is_declared = ROPE_SCALING not in capabilities.default_options or ROPE_SCALING not in options
        tables = map(parsed, capabilities.options.get(ROPE_SCALING, ()))
        if is_declared and not any(table.mrope_section for table in tables):
            raise UsageError(
                "Three positions a token need the number of pairs that turn by each. Under [options], "
                f"write for example {ROPE_SCALING} = {{ mrope_section = [2, 3, 3] }}."
            )
        if QUERIES not in sizes:
            return sizes
        length = sizes[SOURCE if capabilities.is_free(QUERIES) else QUERIES]
        sizes = capabilities.resolve(sizes | {QUERIES: length, SOURCE: length})
        if sizes[QUERIES] != sizes[SOURCE]:
            raise UsageError("The positions serve both queries and keys. In the binding, let T equal S.")
        return sizes

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        if MROPE_POSITIONS not in capabilities.arrays:
            return case
        table, length = table_of(case.options), case.sizes[SOURCE]
        room = longest(case.sizes, case.options, capabilities) - case.option("offset", 0)
        if "chunks" in case.options:  # as with one position a token, a decoder is spared these two
            room = min(room, table.trained if table.depends_on_length else room)
            room = min(room, length + 3 if case.dtype in HALF_DTYPES else room)
        rows = case.sizes[BATCH] if Feature.CONSTANTS_BY_ROW in capabilities else 1
        # The bound widens with the angle, so most positions are low.
        end = max(1, min(room, length + random.choice([3, 9, 40, room])))
        positions = random.randint(end, size=(3, rows, length))
        is_text = (random.random_sample((rows, length)) < 0.25) | (not table.mrope_section)
        case = replace(case, sizes={**case.sizes, _THREE: 3})
        return case.with_arrays({MROPE_POSITIONS: np.where(is_text, positions[0], positions)})

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        if (positions := case.arrays.get(MROPE_POSITIONS)) is None:
            return True
        return bool(
            case.sizes.get(QUERIES, case.sizes[SOURCE]) == case.sizes[SOURCE]
            and positions.max() + case.option("offset", 0) < case.option("max_positions")
            and (table_of(case.options).mrope_section or (positions == positions[0]).all())
        )
