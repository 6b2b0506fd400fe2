"""Mutation-tests our own oracle and comparison code: `python scripts/audit.py [FILE...]`.

`mutmut run` names a module after its path, and so never reaches harness.spec in spec/. This takes
mutmut's mutations and its table in pyproject.toml, and runs each in a fork of one pytest session.
"""

import importlib
import inspect
import os
import signal
import sys
import tomllib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import FrameType, FunctionType
from typing import Any

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")  # a fork hangs after threads have run

import pytest

from harness.mutating.operators import SourceChange, changes_of

ROOT = Path(__file__).resolve().parents[1]
FLOOR = 0.9  # the share of each file's mutants that must be killed
CPU_SECONDS = 60
SURVIVED = 0


def functions(namespace: Mapping[str, Any], module: str) -> Iterator[FunctionType]:
    for value in namespace.values():
        value = getattr(value, "__func__", value)
        if getattr(value, "__module__", "") == module and inspect.isclass(value):
            yield from functions(vars(value), module)
        elif inspect.isfunction(value) and value.__module__ == module:
            yield value


def install(change: SourceChange, file: str) -> None:
    """Swaps the function's code in place, so that every name already bound to it sees the mutant."""
    module = importlib.import_module("harness." + file.removesuffix(".py").replace("/", "."))
    mutated = {"__name__": module.__name__}
    exec(change.source, mutated)
    by_name = {function.__qualname__: function for function in functions(mutated, module.__name__)}
    for function in functions(vars(module), module.__name__):
        if function.__name__ == change.function:
            twin = by_name[function.__qualname__]
            function.__code__, function.__defaults__ = twin.__code__, twin.__defaults__


def first_failure(session: pytest.Session, order: list[int]) -> int:
    """The failing test's place among the session's, counted from 1."""
    for at in order:
        session.config.hook.pytest_runtest_protocol(item=session.items[at], nextitem=None)
        if session.testsfailed:
            return at + 1
    return SURVIVED


def functions_called(session: pytest.Session, at: int) -> set[str]:
    """Runs one test, and gives the names of our functions that it reaches."""
    names = set()

    def note(frame: FrameType, *_: object) -> None:
        if frame.f_globals.get("__name__", "").startswith(("harness.spec", "harness.properties")):
            names.add(frame.f_code.co_name)

    sys.settrace(note)
    first_failure(session, [at])
    sys.settrace(None)
    return names


def first_failure_in_a_fork(
    session: pytest.Session, order: list[int], change: SourceChange, file: str
) -> int:
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
            install(change, file)
            os.write(writer, b"%d" % first_failure(session, order))
        finally:
            os._exit(0)
    os.close(writer)
    with os.fdopen(reader, "rb") as pipe:
        answer = pipe.read()
    os.waitpid(child, 0)
    if not answer:
        pytest.exit(f"{file}:{change.line}: no verdict on {change.after}", 3)
    return int(answer)


class Audit:
    def __init__(self, files: list[str]) -> None:
        self.files = files
        self.shares: list[float] = []

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        called = [functions_called(session, at) for at in range(len(session.items))]
        if session.testsfailed:
            pytest.exit("The tests fail with no mutant in place.", 3)
        for file in self.files:
            changes = list(changes_of((ROOT / file).read_text(encoding="utf-8")))
            kills: dict[str, Counter[int]] = defaultdict(Counter)  # by function, then by test
            for change in changes:
                reaching = [at for at, names in enumerate(called) if change.function in names]
                order = sorted(reaching, key=kills[change.function].__getitem__, reverse=True)
                if killer := first_failure_in_a_fork(session, order, change, file):
                    kills[change.function][killer - 1] += 1
                else:
                    print(f"  survived {file}:{change.line}: {change.before}  ->  {change.after}", flush=True)
            killed = sum(counts.total() for counts in kills.values())
            self.shares.append(killed / len(changes))
            print(f"{file}: {killed} of {len(changes)} killed", flush=True)
        return True


def main() -> int:
    os.chdir(ROOT)
    table = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["tool"]["mutmut"]
    audit = Audit(sys.argv[1:] or table["source_paths"])
    quiet = ["-s", "-p", "no:terminal", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"]
    if code := pytest.main([*quiet, *table["pytest_add_cli_args_test_selection"]], [audit]):
        return code
    return int(min(audit.shares) < FLOOR)


if __name__ == "__main__":
    sys.exit(main())
