"""A counterexample as a pytest file that holds its own input."""

from pathlib import Path

import msgspec

from harness.fuzzing.counterexample import Counterexample, relocated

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


def regression_test(saved: Counterexample, target: str, file: Path) -> str:
    """In JSON a quote inside text is escaped, so no text can end the string early."""
    target, assignment = (relocated(each, file.parent) for each in (target, saved.assignment))
    reference = saved.reference and relocated(saved.reference, file.parent)
    text = msgspec.structs.replace(saved, target=target, assignment=assignment, reference=reference).text()
    return _TEMPLATE.format(check=saved.check, text=text, name=saved.check.replace("-", "_"))
