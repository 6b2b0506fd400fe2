"""Lets the references, which take one query and read their keys, run any case of the family."""

from dataclasses import dataclass, replace

import msgspec
import numpy as np

from harness.calling.subject import ONE_CALL, Forward, Observation, Request, Subject
from harness.spec import MASK, PAIR_MASK, WEIGHTS, Array, Case, Gradient, Key, Results
from harness.spec.families.additive import FORMULA

_BY_QUERY = (WEIGHTS, "context", Gradient("query"))


@dataclass(frozen=True)
class OneQueryAtATime:
    """Calls a reference once a query. The values join the keys, as channels to which U gives no weight."""

    reference: Subject

    def run(self, case: Case, request: Request = ONE_CALL) -> Observation:
        if not isinstance(request, Forward):
            return self.reference.run(case, request)
        runs = []
        for t in range(case.sizes["T"]):
            style = msgspec.structs.replace(request, reuse=request.reuse or t > 0)
            runs.append(self.reference.run(_for_one_query(case, t), style))
            if runs[-1].error:
                return runs[-1]
        results = {}
        for key, first in runs[0].results.items():
            parts = [run.results.get(key, 0 * first) for run in runs]
            results[key] = np.concatenate(parts, 1) if key in _BY_QUERY else np.sum(parts, 0)
        return Observation(_split(case, results), runs[0].changed)


def _for_one_query(case: Case, t: int) -> Case:
    case = FORMULA.signature.take(case, "T", [t]) if case.sizes["T"] > 1 else case
    arrays, upstream, sizes = dict(case.arrays), dict(case.upstream), dict(case.sizes)
    if MASK not in arrays or PAIR_MASK in arrays:
        arrays[MASK] = FORMULA.readable(case)[:, 0]
    arrays["b"] = arrays.get("b", np.zeros(sizes["A"])) + arrays.get("b_query", 0)
    arrays["v"] = arrays["v"] * case.option("scale", 1.0)
    arrays.setdefault("U", np.zeros((sizes["A"], sizes["Dk"])))
    if "values" in arrays:
        arrays["keys"] = np.concatenate([arrays["keys"], arrays.pop("values")], -1)
        arrays["U"] = np.pad(arrays["U"], [(0, 0), (0, sizes["Dv"])])
        if "context" in upstream:
            upstream["context"] = np.pad(upstream["context"], [(0, 0), (0, 0), (sizes["Dk"], 0)])
        sizes["Dk"] = sizes["Dv"] = sizes["Dk"] + sizes["Dv"]
    return replace(case, arrays=arrays, upstream=upstream, sizes=sizes)


def _split(case: Case, results: dict[Key, Array]) -> Results:
    width, (d_b, d_v, d_keys, d_U) = case.sizes["Dk"], map(Gradient, ("b", "v", "keys", "U"))
    if d_b in results:
        results[Gradient("b_query")] = results[d_b]
    if d_v in results:
        results[d_v] = results[d_v] * case.option("scale", 1.0)
    if "values" in case.arrays:
        results["context"] = results["context"][..., width:]
        if d_keys in results:
            results[Gradient("values")] = results[d_keys][..., width:]
        results |= {key: results[key][..., :width] for key in (d_keys, d_U) if key in results}
    return results
