"""Rewrites the manual's generated tables from the code: `python scripts/update_docs.py`.

A table stands between `<!-- generated: KIND [FAMILY] -->` and `<!-- end generated -->`, in any page.
"""

import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from harness.grading.assignment_folder import reference_part
from harness.mutants.catalogue import load_catalogue
from harness.properties.families import family_names, load_family
from harness.spec import Feature

ROOT = Path(__file__).resolve().parents[1]
REGION = re.compile(r"(<!-- generated: ([^>]*?) -->\n).*?(<!-- end generated -->)", re.DOTALL)
SEVERITIES = {"required": "fails", "hazard": "hazard", "off": "not run"}

Row = Mapping[str, str]  # by column


def options(name: str) -> Iterable[Row]:
    signature = load_family(name).formula.signature
    for option, values in signature.options.items():
        yield {
            "Option": f"`{option}`",
            "Values, default first": ", ".join(f"`{'None' if v is None else json.dumps(v)}`" for v in values),
            "Opt-in": "yes" if option in signature.opt_in else "",
        }


def checks(name: str) -> Iterable[Row]:
    family, is_graded = load_family(name), reference_part(name) is not None
    has_parameters = bool(family.formula.signature.parameters)
    for check in (*family.checks, *family.large_checks):
        needs = {
            "contract": Feature.CONTRACT in check.needs,
            "parameter map": has_parameters and Feature.ORACLE in check.needs,
        }
        yield {
            "Check": f"`{check.id}`",
            "Claim": check.claim,
            "Grade": SEVERITIES[check.grading] if is_graded else "",
            "Fuzz": SEVERITIES[check.fuzzing],
            "Only with the": ", ".join(need for need, applies in needs.items() if applies),
        }


def mutants(name: str) -> Iterable[Row]:
    catalogue = load_catalogue(load_family(name))
    for mutant in catalogue.mutants:
        folder = catalogue.files[mutant.id].parent
        yield {
            "Mutant": f"`{mutant.id}`",
            "Fault": mutant.title + (" (generated)" if mutant.generated else ""),
            "Tier": mutant.tier,
            "Block": folder.name if folder.parent.name == "blocks" else "",
        }


def index() -> Iterable[Row]:
    """The checks of every family, grouped by the families that have them. Its links start from docs/."""
    owners: dict[str, list[str]] = {}
    for name in family_names():
        for check in (*load_family(name).checks, *load_family(name).large_checks):
            owners.setdefault(check.id, []).append(name)
    for names in sorted({tuple(names) for names in owners.values()}, key=lambda names: (-len(names), names)):
        yield {
            "Families": ", ".join(f"[{name}](families/{name}.md#checks)" for name in names),
            "Checks": ", ".join(f"`{check}`" for check in owners if tuple(owners[check]) == names),
        }


KINDS: dict[str, Callable[..., Iterable[Row]]] = {f.__name__: f for f in (options, checks, mutants, index)}


def table(rows: list[Row]) -> str:
    """In Markdown, without the columns that are empty throughout."""
    if not rows:
        return "None.\n"
    columns = [column for column in rows[0] if any(row[column] for row in rows)]
    cells = [[row[column].replace("|", r"\|") for column in columns] for row in rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in (columns, ["---"] * len(columns), *cells))


def updated(text: str) -> str:
    def region(found: re.Match[str]) -> str:
        kind, *arguments = found[2].split()
        return f"{found[1]}\n{table(list(KINDS[kind](*arguments)))}\n{found[3]}"

    return REGION.sub(region, text)


def pages() -> list[Path]:
    return [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def main() -> None:
    for page in pages():
        text = page.read_text("utf-8")
        if (new := updated(text)) != text:
            page.write_text(new, "utf-8")
            print(f"Updated {page.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
