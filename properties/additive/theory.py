"""The value regimes of additive attention, and how its course reference runs any case."""

from dataclasses import dataclass, replace

import numpy as np

from harness.properties.inputs import regimes
from harness.properties.theory import Random, Subject, Theory
from harness.spec.case import GRAD, UPSTREAM, CallStyle, Case, Observation
from harness.spec.families.additive import SIGNATURE, oracle
from harness.spec.precision import Array


def _reaching(arrays: dict[str, Array], largest_score: float) -> None:
    arrays["v"] *= largest_score / np.abs(arrays["v"]).sum()


def peaked(arrays: dict[str, Array], random: Random) -> None:
    arrays["keys"] *= 2
    _reaching(arrays, 6.0)


def sharp(arrays: dict[str, Array], random: Random) -> None:
    """Scores from tens to hundreds, far apart within a row."""
    arrays["keys"] *= 3
    _reaching(arrays, 10 ** random.uniform(1.3, 2.8))


def offset(arrays: dict[str, Array], random: Random) -> None:
    """One hidden unit saturates, and moves all the scores of a row far from 0 together."""
    arrays["query"][..., 0] = 4 + np.abs(arrays["query"][..., 0])
    arrays["W"][0] = 0
    arrays["W"][0, 0] = 4
    arrays["v"][0] = random.choice([-1, -1, 1]) * 10 ** random.uniform(1.3, 2.5)


def cancelling(arrays: dict[str, Array], random: Random) -> None:
    """Large keys, whose common part the bias takes out again."""
    if "b" in arrays and "U" in arrays:
        arrays["keys"] += 30
        arrays["b"] -= 30 * arrays["U"].sum(1)


@dataclass(frozen=True)
class AdditiveTheory(Theory):
    def on_reference(self, reference: Subject) -> Subject:
        return _AnyCase(reference)


@dataclass(frozen=True)
class _AnyCase:
    """The reference takes one query and reads its keys. So it is called once a query, on keys that have
    the values joined on as further channels, to which U gives no weight."""

    reference: Subject

    def run(self, case: Case, mode: CallStyle) -> Observation:
        if mode.verbatim or not mode.action.startswith("forward"):
            return self.reference.run(case, mode)
        runs = []
        for t in range(case.sizes["T"]):
            runs.append(self.reference.run(_for_one_query(case, t), replace(mode, reuse=mode.reuse or t > 0)))
            if runs[-1].problem:
                return runs[-1]
        arrays = {}
        for name in runs[0].arrays:
            parts = [run.arrays.get(name, 0 * runs[0].arrays[name]) for run in runs]
            along_queries = name in ("weights", "context", GRAD + "query")
            arrays[name] = (
                np.concatenate(parts, 1)
                if along_queries
                else np.sum(parts, 0)
                if name.startswith(GRAD)
                else parts[0]
            )
        return Observation(_split(case, arrays), runs[0].facts)


def _for_one_query(case: Case, t: int) -> Case:
    case = SIGNATURE.take(case, "T", [t]) if case.sizes["T"] > 1 else case
    arrays, sizes = dict(case.arrays), dict(case.sizes)
    arrays["mask"] = (
        arrays["mask"] if "mask" in arrays and "pair_mask" not in arrays else SIGNATURE.readable(case)[:, 0]
    )
    arrays["b"] = arrays.get("b", np.zeros(sizes["A"])) + arrays.get("b_query", 0)
    arrays["v"] = arrays["v"] * case.option("scale", 1.0)
    arrays.setdefault("U", np.zeros((sizes["A"], sizes["Dk"])))
    if "values" in arrays:
        arrays["keys"] = np.concatenate([arrays["keys"], arrays.pop("values")], -1)
        arrays["U"] = np.pad(arrays["U"], [(0, 0), (0, sizes["Dv"])])
        if UPSTREAM + "context" in arrays:
            arrays[UPSTREAM + "context"] = np.pad(
                arrays[UPSTREAM + "context"], [(0, 0), (0, 0), (sizes["Dk"], 0)]
            )
        sizes["Dk"] = sizes["Dv"] = sizes["Dk"] + sizes["Dv"]
    return replace(case, arrays=arrays, sizes=sizes)


def _split(case: Case, arrays: dict[str, Array]) -> dict[str, Array]:
    width = case.sizes["Dk"]
    if GRAD + "b" in arrays:
        arrays[GRAD + "b_query"] = arrays[GRAD + "b"]
    if GRAD + "v" in arrays:
        arrays[GRAD + "v"] = arrays[GRAD + "v"] * case.option("scale", 1.0)
    if "values" in case.arrays:
        arrays["context"] = arrays["context"][..., width:]
        if GRAD + "keys" in arrays:
            arrays[GRAD + "values"] = arrays[GRAD + "keys"][..., width:]
        arrays |= {name: arrays[name][..., :width] for name in arrays.keys() & {GRAD + "keys", GRAD + "U"}}
    return arrays


THEORY = AdditiveTheory(
    SIGNATURE,
    oracle,
    regimes={
        **regimes.common(SIGNATURE),
        "peaked": peaked,
        "sharp": sharp,
        "offset": offset,
        "cancelling": cancelling,
    },
    ordinary=("unit", "peaked", "tiny", "unit", "mixed", "saturated", "unit", "ties", "cancelling", "unit"),
)
