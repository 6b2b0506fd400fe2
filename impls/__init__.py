"""Right implementations for mutants to edit, and the tinyllm stand-in. They import nothing of the harness."""

from pathlib import Path

IMPLS = Path(__file__).resolve().parent
STANDIN = IMPLS / "standin"
