"""Whether a window can be tried without causality, on code that takes both options.

Such code may give that pair another meaning than ours. Ignoring the window is not a meaning.
"""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from harness.base.errors import UsageError
from harness.base.expressions import evaluate, names_in
from harness.calling.call_spec import CallSpec
from harness.engine.runner import Runner
from harness.fuzzing.ambiguity import is_deliberate
from harness.properties.family import Family
from harness.sandbox.ending import WorkerEnded
from harness.spec import QUERIES, SOURCE, Case
from harness.spec.blocks.alignment import distances

USUAL_WINDOW, WIDEST_WINDOW = 5, 1024


def with_window_alone(family: Family, runner: Runner, spec: CallSpec) -> tuple[Runner, list[str]]:
    """A runner whose cases have that pair too. Or else this one, and why not, for "Not tested"."""
    capabilities = runner.capabilities.with_window_alone()
    windows = [window for window in capabilities.options.get("window", ()) if window]
    if not windows or set(capabilities.options.get("causal", ())) != {False, True}:
        return runner, []
    window = min(windows, key=lambda w: abs(w - USUAL_WINDOW) if isinstance(w, int) else WIDEST_WINDOW)
    if (reach := window if isinstance(window, int) else USUAL_WINDOW) > WIDEST_WINDOW:
        return runner, []
    roles = family.formula.signature.roles
    sizes = {axis: 16 if role == "width" else 1 for axis, role in roles.items()}
    sizes |= dict.fromkeys((QUERIES, SOURCE), 2 * reach + 5)
    case = family.builder.plain(capabilities, sizes, 1, causal=False, window=window)
    with suppress(WorkerEnded):  # which the checks will report
        if meaning := _other_meaning(runner, spec, case):
            advice = "to demand a window on both sides, fuzz it with `causal = false` under [options]"
            return runner, [f"a window without causality ({meaning}; {advice})"]
    return replace(runner, capabilities=capabilities), []


def _other_meaning(runner: Runner, spec: CallSpec, case: Case) -> str:
    """Changes the middle position, and looks at which queries notice."""
    signature, middle, window = runner.formula.signature, case.sizes[SOURCE] // 2, case.option("window")
    changed = {}
    for name in signature.inputs.keys() & case.arrays.keys():
        for axis in set(runner.formula.source_axes(case)).intersection(signature.axes(name)):
            changed[name] = case.arrays[name].copy()
            at_middle = np.moveaxis(changed[name], signature.axes(name).index(axis), 0)[middle]
            at_middle *= -64 if name == "values" else -2
    before, after = (runner.subject.run(each) for each in (case, case.with_arrays(changed)))
    if error := before.error or after.error:
        return "the code refuses it" if is_deliberate(error) else ""
    output = runner.capabilities.outputs[0]
    moved = np.abs(np.subtract(after.results[output], before.results[output], dtype=float)) > 1e-5
    moved = np.moveaxis(moved, signature.axes(output).index(QUERIES), 0).reshape(case.sizes[QUERIES], -1)
    behind = distances(case)[:, middle]
    noticed = behind[moved.any(1)]
    if (noticed >= window).any():
        return "" if _is_passed(spec, case) else "the binding passes no window then"
    if (noticed < -window).any():
        return "the code's window then limits only the past"
    if window > 1 and (noticed > 0).any() and (behind < 0).any() and not (noticed < 0).any():
        return "the code's window implies causality"
    if window > 2 and noticed.size and noticed.max() == window // 2 < behind.max():
        return "the code then reads half of the window on each side"
    return ""


def _is_passed(spec: CallSpec, case: Case) -> bool:
    """An argument such as "window if causal else None" keeps it from the code."""
    scope = {**case.sizes, **{name: case.option(name) for name in case.options}}
    texts = [text for text in spec.expressions if "window" in (names_in(text) or ())]
    wider = scope | {"window": 2 * scope["window"] + 2}
    with suppress(UsageError):  # it names something that only a call has
        return any(evaluate(text, scope) != evaluate(text, wider) for text in texts)
    return True
