"""What a mutant costs here, in a fresh pytest process and in `mutmut run`, on the same suite and mutants.

Usage: python benchmarks/mutation_speed.py [TEST_FILE]
"""

import ast
import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

from common import HARNESS, ROOT, compile_source, cost_of, verdict

from harness.mutants.catalogue import load_catalogue
from harness.properties.families import load_family

SUITE = Path(sys.argv[1]) if sys.argv[1:] else ROOT / "tests/fixtures/suites/tinyllm/test_chapter.py"
MODULE = "tinyllm/seq2seq/additive.py"
CATALOGUE = load_catalogue(load_family("additive"))
REFERENCE = CATALOGUE.references["tinyllm"].source


def make_project(folder):
    """The reference, its engine and the suite, as plain pytest and mutmut need them."""
    shutil.copytree(ROOT / "impls/standin", folder)
    (folder / MODULE).parent.mkdir()
    (folder / MODULE).write_text(REFERENCE)
    (folder / "tests").mkdir()
    shutil.copy(SUITE, folder / "tests")
    return folder


def grade(project, *options):
    """The cost of the whole command, and the ids of the mutants killed."""
    report = project.with_suffix(".json")
    cost = cost_of([HARNESS, "grade", project, "--json", report, *options], runs=5, exit_codes=(0, 1))
    mutants = json.loads(report.read_text())["mutation"]["mutants"]
    return cost, {mutant["id"] for mutant in mutants if mutant["status"] == "killed"}


def fresh_pytest(project):
    """The CPU time for each variant in the catalogue, and the ids of the mutants killed."""
    command = [sys.executable, "-m", "pytest", "-xq", "--junitxml=result.xml"]
    costs, killed = [], set()
    for mutant in CATALOGUE.mutants:
        failures = []
        for mutated in filter(None, (CATALOGUE.mutated([variant], "tinyllm") for variant in mutant.variants)):
            (project / MODULE).write_text(mutated.source)
            shutil.rmtree((project / MODULE).with_name("__pycache__"), ignore_errors=True)
            costs.append(cost_of(command, exit_codes=(0, 1), cwd=project).cpu)
            failures.append(
                any(tag in (project / "result.xml").read_text() for tag in ("<failure", "<error"))
            )
        if failures and all(failures):
            killed.add(mutant.id)
    return costs, killed


def mutmut_run(project):
    """Its CPU time, its mutants as (id, original function, mutated function), and the ids killed."""
    (project / "setup.cfg").write_text(f"[mutmut]\nsource_paths=tinyllm\nonly_mutate={MODULE}\n")
    command = [HARNESS.with_name("mutmut"), "run", "--max-children", "1"]
    cost = cost_of(command, cwd=project, env=os.environ | {"PYTHONPATH": "."})
    mutated = project / "mutants" / MODULE
    exit_codes = json.loads(mutated.with_suffix(".py.meta").read_text())["exit_code_by_key"]
    originals, functions = functions_in(REFERENCE), functions_in(mutated.read_text())
    mutants, killed = [], set()
    for number, (key, exit_code) in enumerate(exit_codes.items()):
        alias = key.rpartition(".")[2]
        name = alias.partition("__mutmut_")[0].rpartition("ǁ")[2].removeprefix("x_")
        mutants.append((f"m{number}", originals[name], functions[alias].replace(alias, name)))
        if exit_code == 1:
            killed.add(f"m{number}")
    return cost.cpu, mutants, killed


def functions_in(source):
    lines = source.splitlines()
    nodes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.FunctionDef)]
    return {node.name: "\n".join(lines[node.lineno - 1 : node.end_lineno]) for node in nodes}


def assignment_with_only(mutants, folder):
    (folder / "private").mkdir()
    for name, find, replace in mutants:
        edit = f"reference = 'tinyllm'\nfind = {json.dumps(find)}\nreplace = {json.dumps(replace)}"
        (folder / "private" / f"{name}.toml").write_text(
            f"id = '{name}'\ntitle = '{name}'\n[[edits]]\n{edit}\n"
        )
    built_in = json.dumps([mutant.id for mutant in CATALOGUE.mutants])
    (folder / "assignment.toml").write_text(f"mutants = ['private']\n[tiers]\noff = {built_in}\n")
    return folder / "assignment.toml"


def same_kills(ours, theirs, other):
    print(f"  {len(ours)} killed here, {len(theirs)} by {other}; they differ on {sorted(ours ^ theirs)}")
    return ours == theirs


def main(folder):
    """Our cost for a mutant is the whole command's, start-up included, over the number of mutants."""
    compile_source()
    submission = make_project(folder / "submission")
    tests, our_kills = grade(submission, "--only", "tests")
    fresh, fresh_kills = fresh_pytest(make_project(folder / "fresh"))
    print(f"The catalogue has {len(fresh)} variants.")
    print(f"  A mutant: {tests.cpu / len(fresh):.3f} s here, {sum(fresh) / len(fresh):.3f} s fresh")
    met = [same_kills(our_kills, fresh_kills, "fresh pytest processes")]
    met.append(
        verdict("  A fresh pytest for each, over the command", sum(fresh) / tests.cpu, "times", at_least=10)
    )

    theirs, mutants, their_kills = mutmut_run(make_project(folder / "mutmut"))
    ours, our_kills = grade(
        submission, "--only", "tests", "--assignment", assignment_with_only(mutants, folder)
    )
    print(f"mutmut makes {len(mutants)} mutants.")
    print(f"  A mutant: {ours.cpu / len(mutants):.3f} s here, {theirs / len(mutants):.3f} s there")
    met.append(same_kills(our_kills, their_kills, "mutmut"))
    met.append(verdict("  mutmut run, over the command", theirs / ours.cpu, "times", at_least=3))
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(not main(Path(temporary)))
