"""A family's mathematics: its axes, and the blocks that compute it."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from harness.spec import Array, Capabilities, Case, Gradient, Key, Precision
from harness.spec.ball import Ball
from harness.spec.block import Block, Options, OraclePass, Random, Sizes, Slot
from harness.spec.large_case import LargeCase
from harness.spec.signature import QUERIES, SOURCE, WEIGHTS, Axes, Role, Signature

Balls = dict[Key, Ball]
_TABLES = [each.name for each in fields(Signature) if isinstance(getattr(Block, each.name, None), dict)]


class Formula:
    """Joins blocks into a signature and a float64 oracle. They run by slot, and are probed as listed.

    Options outside `core_options` are opt-in, so that a new one changes no binding that was written before.
    """

    def __init__(
        self,
        blocks: Sequence[Block],
        *,
        roles: dict[str, Role],
        widths: Axes,
        largest: Axes,
        products: dict[str, Axes] | None = None,
        core_options: Collection[str] | None = None,
    ) -> None:
        self.blocks = blocks
        self.in_order = ordered = sorted(blocks, key=lambda block: (block.slot, block.last_in_slot))
        tables: dict[str, Any] = {
            table: {name: entry for block in ordered for name, entry in getattr(block, table).items()}
            for table in _TABLES
        }
        # A shared block's arrays have the axes of sdpa. A family that lacks one has another in its place.
        others = {axis: other for axis, other in ((QUERIES, SOURCE), ("Hkv", "H")) if axis not in roles}
        for table in ("parameters", "outputs"):
            tables[table] = {n: tuple(others.get(a, a) for a in axes) for n, axes in tables[table].items()}
        self.signature = Signature(
            roles={**roles, **dict.fromkeys(widths, "width")},
            largest=largest,
            products=products or {},
            opt_in=tuple(name for name in tables["options"] if core_options and name not in core_options),
            without_gradient=tuple(name for block in ordered for name in block.without_gradient),
            variables=tuple(name for block in ordered for name in block.variables),
            drawn=tuple(name for block in ordered for name in block.drawn),
            **tables,
        )

    def oracle(self, case: Case, precision: Precision) -> Balls:
        """Every output and step, and the gradients if the case feeds any in."""
        return self.answers(self.run(case, precision), (*self.signature.steps, *self.signature.outputs))

    def run(self, case: Case, precision: Precision, kind: type[Ball] = Ball) -> OraclePass:
        """The forward pass, and the backward pass if the case feeds any gradient in."""
        p = OraclePass(self.signature, case, precision, self.readable(case), kind)
        runs = [block.run(p) for block in self.in_order]
        if case.rows is not None:
            runs.insert(sum(block.slot < Slot.SCORE for block in self.blocks), _sample_queries(p, case.rows))
        for run in (*runs, *reversed(runs if case.upstream else [])):
            next(run, None)
        return p

    def answers(self, p: OraclePass, names: Iterable[str]) -> Balls:
        """The values of these names, and every gradient."""
        signature, case = self.signature, p.case
        answers: Balls = {name: p.values[name] for name in names if name in p.values}
        leaves = [name for name in (*signature.inputs, *signature.parameters) if name in case.arrays]
        return answers | {Gradient(name): p.gradient(name) for name in leaves if case.upstream}

    def readable(self, case: Case) -> Array:
        """Where a query may read, in the shape of the scores. Of a large case, only the sampled rows."""
        case = case.at_rows(inputs=False) if isinstance(case, LargeCase) else case
        shape = [case.sizes[axis] for axis in self.signature.steps.get("scores", ())]
        readable = np.ones(shape if case.rows is None else [*shape[:-2], len(case.rows), shape[-1]], bool)
        for block in self.in_order:
            if (visible := block.visible(self.signature, case)) is not None:
                readable &= visible
        return readable

    def has_empty_row(self, case: Case) -> bool:
        return WEIGHTS in self.signature.outputs and bool(self.empty_rows(case).any())

    def empty_rows(self, case: Case) -> Array:
        """The queries that have nothing to read, though the code is asked about them."""
        empty = np.asarray(~self.readable(case).any(-1))
        return empty if (real := self.real_queries(case)) is None else empty & real[:, None]

    def real_queries(self, case: Case) -> Array | None:
        return next((real for b in self.blocks if (real := b.real_queries(case)) is not None), None)

    def reads_itself(self, case: Case) -> bool:
        """Whether the queries are also the source, so that a padded position is a padded query too."""
        return self.signature.optional.get("keys") == "query" and "keys" not in case.arrays

    def source_axes(self, case: Case) -> tuple[str, ...]:
        return (SOURCE, QUERIES) if self.reads_itself(case) else (SOURCE,)

    def bypasses_the_read(self, name: str, capabilities: Capabilities) -> bool:
        return any(block.bypasses.get(name) in capabilities.outputs for block in self.blocks)

    def fit(self, sizes: Sizes, options: Options, capabilities: Capabilities) -> Sizes:
        for block in self.in_order:
            sizes = block.fit(sizes, options, capabilities)
        return capabilities.resolve(sizes)

    def finish(self, case: Case, capabilities: Capabilities, random: Random) -> Case:
        for block in self.in_order:
            case = block.finish(case, capabilities, random)
        return case

    def levelled(self, case: Case) -> Case | None:
        level: Case | None = case
        for block in self.blocks:
            level = level and block.levelled(level)
        return level

    def placed(self, case: Case) -> Case:
        for block in self.in_order:
            case = block.placed(case)
        return case

    def alike(self, case: Case, other: Case) -> bool:
        return all(block.alike(case, other) for block in self.blocks)

    def admits(self, case: Case, capabilities: Capabilities) -> bool:
        return all(block.admits(case, capabilities) for block in self.blocks)

    def is_ordinary(self, case: Case, capabilities: Capabilities) -> bool:
        return self.admits(case, capabilities) and not self.has_empty_row(case)

    def resized(self, case: Case, capabilities: Capabilities, axis: str, at: list[int]) -> Case | None:
        """Index `axis` and those tied to it. None if the subject does not allow the sizes that result."""
        for block in self.blocks:
            capabilities = block.constrain(case.options, capabilities)
        for tied in capabilities.tied_to(axis):
            case = self.signature.take(case, tied, at)
        for other, size in capabilities.resolve(case.sizes).items():
            if other in self.signature.roles and size != case.sizes[other]:
                if size > case.sizes[other] or other in capabilities.tied_to(axis):
                    return None
                case = self.signature.take(case, other, range(size))
        return case if self.admits(case, capabilities) else None


def _sample_queries(p: OraclePass, rows: Array) -> Iterator[None]:
    """From the scores on, the blocks see only these queries."""
    shape = p.values["q"].value.shape
    p.values["q"] = p.values["q"][:, :, rows]
    yield

    def scattered(sampled: Array) -> Array:
        whole = np.zeros(shape, sampled.dtype)
        whole[:, :, rows] = sampled
        return whole

    p.gradients["q"] = p.gradients["q"].moved(scattered)
