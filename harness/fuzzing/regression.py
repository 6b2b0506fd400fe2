"""A counterexample as a pytest file that holds its own input."""

from pathlib import Path

import msgspec

from harness.base.saving import relocated
from harness.fuzzing.counterexample import Counterexample
from harness.scanning.counterexample import ScanCounterexample

_TEMPLATE = '''"""A regression test: an input on which the check `{check}` once failed."""

import json
from pathlib import Path

import harness

COUNTEREXAMPLE = r"""
{text}"""


def test_{name}():
    report = harness.replay(json.loads(COUNTEREXAMPLE), relative_to=Path(__file__).parent)
    assert report.passed, str(report)
'''


def regression_test(saved: Counterexample | ScanCounterexample, target: str, file: Path) -> str:
    """In JSON a quote inside text is escaped, so no text can end the string early."""
    paths: dict[str, str | None] = {"target": target}
    if isinstance(saved, Counterexample):
        paths |= {"assignment": saved.assignment, "reference": saved.reference}
    moved = {name: path and relocated(path, file.parent) for name, path in paths.items()}
    text = msgspec.structs.replace(saved, **moved).text()
    return _TEMPLATE.format(check=saved.check, text=text, name=saved.check.replace("-", "_"))
