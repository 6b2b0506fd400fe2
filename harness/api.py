"""The Python API. It runs the same engine as the command."""

import inspect
import json
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

from harness.base.errors import UsageError
from harness.fuzzing.counterexample import parse_counterexample, read_counterexample
from harness.fuzzing.replay import replay_on
from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.target import read_target
from harness.grading.assignment import load_assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.grading.solution_check import require_right_solution
from harness.reports.model import FAILING
from harness.reports.report import Report
from harness.reports.text import check_text
from harness.scanning import require_torch
from harness.scanning.counterexample import ScanCounterexample

PathLike = str | os.PathLike[str]


def grade(
    path: PathLike,
    *,
    only: Literal["code", "tests"] | None = None,
    assignment: PathLike | None = None,
    ref_deps: bool = False,
) -> Report:
    """Grade one submission, as `harness grade` does."""
    if only not in (None, "code", "tests"):
        raise UsageError(f'`only` cannot be {only!r}. Give "code", "tests" or None.')
    settings = GradingSettings(load_assignment(assignment or None), only, ref_deps)
    with Grader(settings) as grader:
        require_right_solution(settings, grader.server)
        return grader.grade(Path(path))


def fuzz(
    target: PathLike,
    *,
    family: str | None = None,
    strict: bool = False,
    examples: int | None = None,
    seconds: float | None = None,
    seed: int | None = None,
    device: str = "cpu",
    dtypes: Sequence[str] = (),
    save: PathLike | None = None,
    max_length: int | None = None,
    timeout: float | None = None,
    reference: PathLike | None = None,
) -> Report:
    """Search for faults, as `harness fuzz` does. Counterexamples are saved only if `save` names a folder."""
    folder = Path(save) if save else None
    settings = FuzzSettings(
        strict, examples, seconds, seed, device, dtypes, folder, max_length=max_length, timeout=timeout
    )
    found = read_target(_spelt(target), family, None if reference is None else _spelt(reference))
    return fuzz_target(found, settings)


def scan(
    model: Any,
    /,
    *args: Any,
    waive: Mapping[str, str] | None = None,
    strict: bool = False,
    save: PathLike | None = None,
    **kwargs: Any,
) -> Report:
    """Check every attention layer of a torch model, as `harness scan` does. It runs in this process.

    The other arguments are the model's example inputs. `model` may also be a function that makes it, or a
    target of the command. `waive` has the reason for each "CHECK" or "CHECK:MODULE".
    """
    require_torch()
    from harness.scanning.run import scan_target
    from harness.scanning.target import load_target, made_by
    from harness.scanning.waivers import Waivers

    waivers = Waivers(waive or {})
    if isinstance(model, str | os.PathLike):
        target = load_target(_spelt(model))
    else:
        target = made_by(model, getattr(model, "__name__", type(model).__name__))
    if args or kwargs:
        target = replace(target, args=args, kwargs=kwargs, absolute="")
    return scan_target(target, waivers, strict, Path(save) if save else None)


def scan_test(model: Any, /, *args: Any, **kwargs: Any) -> Callable[[], None]:
    """A pytest test that `scan` passes with these arguments. Assign it to a name that starts with `test_`.

    A relative path is looked for beside the calling file first.
    """
    import pytest

    home = Path(sys._getframe(1).f_globals.get("__file__", "")).resolve().parent

    def test_scan() -> None:
        try:
            report = scan(
                _beside(home, model) if isinstance(model, str | os.PathLike) else model, *args, **kwargs
            )
        except UsageError as error:
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        if not report.passed:
            pytest.fail(str(report), pytrace=False)

    return test_scan


def replay(
    counterexample: PathLike | Mapping[str, Any],
    *,
    target: PathLike | None = None,
    relative_to: PathLike = ".",
    timeout: float | None = None,
) -> Report:
    """Run a saved counterexample, given as a file or as its parsed JSON. The report passes if it is fixed."""
    if isinstance(counterexample, Mapping):
        saved = parse_counterexample(json.dumps(counterexample), "The counterexample")
        folder = Path(relative_to)
    else:
        saved, folder = read_counterexample(Path(counterexample)), Path(counterexample).parent
    saved = saved.located_in(folder)
    if isinstance(saved, ScanCounterexample):
        require_torch()
        from harness.scanning.run import replay_scan

        return replay_scan(saved, _spelt(target) if target else None)[0]
    return replay_on(saved, _spelt(target) if target else saved.target, timeout)


def as_test(
    target: PathLike,
    *,
    family: str | None = None,
    strict: bool = False,
    examples: int | None = None,
    seed: int | None = 0,
    device: str = "cpu",
    dtypes: Sequence[str] = (),
    max_length: int | None = None,
    timeout: float | None = None,
    reference: PathLike | None = None,
) -> Callable[[str], None]:
    """A pytest test with one item for each check. Assign it to a name that starts with `test_`.

    A relative path is looked for beside the calling file first. A hazard is an xfail unless `strict`.
    """
    import pytest

    home = Path(sys._getframe(1).f_globals.get("__file__", "")).resolve().parent
    found = read_target(
        _beside(home, target), family, None if reference is None else _beside(home, reference)
    )
    large = max_length != 0
    unbound = [*found.family.fuzzed, *(found.family.large_checks if large else ())]
    checks = found.family.checks_for(found.spec, graded=False, large=large) if found.spec else unbound
    settings = FuzzSettings(
        strict, examples, None, seed, device, dtypes, max_length=max_length, timeout=timeout
    )

    @cache
    def result() -> Report | UsageError:
        try:
            return fuzz_target(found, settings)
        except UsageError as error:
            return error

    def test_property(check: str) -> None:
        if isinstance(report := result(), UsageError):
            pytest.fail(str(report), pytrace=False)
        outcome = next(each for each in report.checks if each.id == check)
        if outcome.status in FAILING or (strict and outcome.status == "hazard"):
            pytest.fail(f"{check_text(report, outcome)}\nSeed: {report.seed}", pytrace=False)
        if outcome.status == "hazard":
            pytest.xfail(f"hazard: {outcome.message}")
        if outcome.status != "passed":
            pytest.skip(outcome.message)

    return pytest.mark.parametrize("check", [each.id for each in checks])(test_property)


def _beside(home: Path, target: object) -> str:
    text = _spelt(target)
    is_there = (home / text).exists() or (home / text.rpartition(":")[0]).is_file()
    return str(home / text) if is_there else text


def _spelt(target: object) -> str:
    if isinstance(target, str | os.PathLike):
        return str(os.fspath(target))
    is_named = inspect.isclass(target) or inspect.isroutine(target)
    name = getattr(target, "__qualname__", "Name") if is_named else "Name"
    raise UsageError(f'The code runs in a process of its own, so name it in text, as in "model.py:{name}".')
