"""The built-in assignments: a folder of data each, loaded exactly as an instructor's are."""

from pathlib import Path

BUILT_IN = Path(__file__).resolve().parent


def built_in_names() -> list[str]:
    return sorted(file.parent.name for file in BUILT_IN.glob("*/assignment.toml"))
