"""Scans a model, or replays one finding on it."""

import hashlib
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from harness.base.errors import UsageError, nearest
from harness.base.installation import VERSION
from harness.base.saving import relocated, save
from harness.reports.model import FAILING, CheckResult, share_passed
from harness.reports.report import Report
from harness.reports.words import has_own_cause
from harness.scanning.conventions import LONG, SHORT, learn
from harness.scanning.counterexample import FORMAT, KIND, ScanCounterexample
from harness.scanning.errors import described_with_line, refusing_exit
from harness.scanning.hugging_face.models import quiet
from harness.scanning.inputs.batch import BatchSize
from harness.scanning.inputs.example import ExampleCall
from harness.scanning.inputs.guessing import guess_example, with_decoder_input
from harness.scanning.laws import DETERMINISM, FINITE, LAWS
from harness.scanning.results import LawResult, layer_results, pitfalls_of, run_law
from harness.scanning.scanned import ScannedModel
from harness.scanning.state import borrowed, require_usable_weights, restoring
from harness.scanning.target import ScanTarget, load_target
from harness.scanning.waivers import Waivers

LAYERS = "layers"
_NO_LAYERS = (
    "No attention layer was found: nothing in this call normalises scores and weighs values with them. "
    "A fused kernel from outside torch, TorchScript and linear attention cannot be seen."
)


def scan_target(
    target: ScanTarget, waivers: Waivers, strict: bool = False, folder: Path | None = None
) -> Report:
    """Counterexamples are saved only if there is a `folder`."""
    started = time.perf_counter()
    results: list[LawResult] = []
    with _learned(target) as (model, notes):
        for law in LAWS:
            if results and results[0].check.status == "failed":  # NaN equals NaN, so every law would hold
                check = CheckResult(
                    law.id, "blocked", 0, "the output has NaN", law.claim, blocked_by=FINITE.id
                )
                results.append(LawResult(law, check, model.size))
            else:
                results += run_law(model, law, waivers, results)
    found = CheckResult(LAYERS, "passed", 1, "", "the model has attention layers")
    if not model.layers:
        found.status, found.message = "failed", _NO_LAYERS
    checks = [found, *(each.check for each in results)]
    notes += [f"the waiver of `{key}` covers no finding" for key in waivers.unused()]
    notes += _save(folder, target, results) if folder else []
    failing = (*FAILING, "hazard") if strict else FAILING
    return Report(
        command="scan",
        passed=not any(each.status in failing for each in checks),
        score=share_passed(checks, failing),
        checks=checks,
        layers=layer_results(model, checks),
        diagnosis=pitfalls_of(checks),
        subject=target.shown,
        family="scan",
        flavour="torch",
        version=VERSION,
        strict=strict,
        notes=notes,
        laws_only=any(each.id == "formula" and each.status == "inconclusive" for each in checks[1:])
        and bool(model.layers),
        not_tested=list(dict.fromkeys(model.not_tested)),
        seconds=round(time.perf_counter() - started, 2),
    )


def replay_scan(
    saved: ScanCounterexample, other: str | None = None, trust_code: bool = False
) -> tuple[Report, str]:
    """The report passes if those modules keep the law on that input. It comes with the target's full name."""
    if not (text := other or saved.target):
        raise UsageError(
            "This counterexample is of a model that was passed in Python. Name it: --target file.py:make."
        )
    target = load_target(text, saved.weights if Path(text).is_dir() else None, trust_code)
    laws = {law.id: law for law in LAWS}
    if saved.check not in laws:
        raise UsageError(f"A scan has no check `{saved.check}`. {nearest(saved.check, laws)}")
    with _learned(target) as (model, _):
        paths = dict(target.model.named_modules())
        fits = len(saved.lengths) == len(model.size.lengths) and saved.rows <= model.size.rows
        fits = fits and all(own <= most for own, most in zip(saved.lengths, model.size.lengths, strict=True))
        if not fits or not all(each in paths for each in saved.modules):
            raise UsageError(
                f"The counterexample no longer fits the modules or inputs of {target.shown}. Scan again."
            )
        run_law(model, DETERMINISM, Waivers({}))  # which learns what is random
        small = replace(model, size=BatchSize(saved.rows, tuple(saved.lengths)))
        checks = [each.check for each in run_law(small, laws[saved.check], Waivers({}))]
    if checks[0].status in ("skipped", "inconclusive"):
        raise UsageError(f"This counterexample cannot be judged on {target.shown}: {checks[0].message}.")
    left = [each for each in checks if each.status == "crashed" or set(each.layers) & set(saved.modules)]
    report = Report(
        command="replay",
        passed=not left,
        score=float(not left),
        checks=left or [CheckResult(saved.check, "passed", 1, "", laws[saved.check].claim)],
        diagnosis=pitfalls_of(left),
        subject=target.shown,
        family="scan",
        flavour="torch",
        version=VERSION,
        strict=True,
    )
    return report, target.absolute


@contextmanager
def _learned(target: ScanTarget) -> Iterator[tuple[ScannedModel, list[str]]]:
    """With notes for the report. A model that casts to half precision itself cannot be widened."""
    require_usable_weights(target.model)
    problem = None
    for widen in (True, False):
        with refusing_exit(), quiet(), borrowed(target.model, widen) as changes:
            try:
                example = _example(target, widen)
            except UsageError as error:
                problem = problem or error
                continue
            notes = [*target.notes]
            if changes and target.weights is not False:
                notes.append(f"the scan ran on a copy of the weights: {', '.join(changes)}")
            model = learn(example, SHORT if target.weights is False else LONG)
            if not model.interface.has_config and (reading := model.interface.described()):
                notes.append(f"the scan took {reading}")
            yield model, notes
            return
    assert problem
    raise problem


def _example(target: ScanTarget, widen: bool) -> ExampleCall:
    with restoring(target.model):
        if not target.args and not target.kwargs:
            return guess_example(target.model)
        example = with_decoder_input(ExampleCall(target.model, target.args, target.kwargs))
        example = example.widened() if widen else example
        try:
            example.run()
        except Exception as error:
            raise UsageError(
                f"The model raises {described_with_line(error)} on its example inputs. Mend that first."
            ) from None
    return example


def _save(folder: Path, target: ScanTarget, results: Sequence[LawResult]) -> list[str]:
    """Records each file's path in its check. A folder that cannot be written costs only a note."""
    stem = re.sub(r"\W+", "-", Path((target.absolute or target.shown).rsplit(":", 1)[0]).stem)[:40]
    for law, check, size in (each for each in results if has_own_cause(each.check)):
        where = relocated(target.absolute, folder)
        fields = (law.id, check.layers, check.message, where, size.rows, list(size.lengths), target.weights)
        text = ScanCounterexample(FORMAT, KIND, *fields).text()
        path = folder / f"{stem}-{law.id}-{hashlib.sha256(text.encode()).hexdigest()[:6]}.json"
        try:
            save(path, text)
        except UsageError as error:
            return [f"Counterexamples were not saved. {error}"]
        check.saved = str(path)
    return []
