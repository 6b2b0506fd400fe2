"""Draws the cases that an assignment's folder stores: `python scripts/draw_cases.py FOLDER`.

Cases that are stored already are kept, since grades come from them. Delete the file to draw them all again.
"""

import sys
from pathlib import Path

import msgspec

from harness.calling.backends import FRAMEWORKS
from harness.calling.call_spec import capabilities_of
from harness.grading.assignment_folder import read_folder
from harness.properties.inputs.drawing import draw_recipes
from harness.properties.inputs.recipe import InputSpace, Recipe


def main(path: Path) -> None:
    folder = read_folder(path)
    family, capabilities = folder.family, capabilities_of(folder.spec, FRAMEWORKS[folder.layout.flavour])
    stored = folder.cases.read_bytes() if folder.cases.exists() else b""
    rows = msgspec.json.Decoder(tuple[str, Recipe]).decode_lines(stored)
    by_check: dict[str, list[Recipe]] = {check.id: [] for check in family.graded}
    for check_id, recipe in rows:
        by_check.get(check_id, []).append(recipe)
    # Checks with the default inputs share their cases, so that each is run only once.
    default = [check for check in family.graded if check.inputs == InputSpace()]
    shared = max((by_check[check.id] for check in default), key=len, default=[])
    most = max((check.trials for check in default), default=0)
    shared = shared + draw_recipes(family.builder, capabilities, InputSpace(), most, "0 ")[len(shared) :]
    for check in family.graded:
        if (held := len(by_check[check.id])) < check.trials:
            drawn = shared
            if check not in default:
                drawn = draw_recipes(
                    family.builder, capabilities, check.inputs, check.trials, f"0 {check.id}"
                )
            by_check[check.id] += drawn[held : check.trials]
    lines = [(check.id, recipe) for check in family.graded for recipe in by_check[check.id][: check.trials]]
    folder.cases.write_bytes(msgspec.json.Encoder().encode_lines(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
