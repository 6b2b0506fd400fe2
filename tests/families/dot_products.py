"""Diagnoses many edits of one fixture, with one import of torch."""

from contextlib import contextmanager
from dataclasses import replace

from support import edited, write

from harness.engine.diagnosis import diagnose
from harness.engine.references import ReferencePool
from harness.engine.runner import run_checks
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.drawing import draw_recipes

CHECKS = ("deterministic", "formula", "gradients", "tile-edges")


@contextmanager
def clinic(family_name, fixture, checks=CHECKS):
    """Gives a function that edits the fixture, and returns the checks that fail and the pitfalls named."""
    first = read_target(str(fixture), family_name)
    family = first.family
    laws = [law for law in family.checks if law.id in checks]
    drawn = {}  # for each target and each law: drawing costs more than all the rest
    with (
        open_session(first) as opened,
        ReferencePool(family, family.catalogue(), opened.server) as references,
    ):

        def diagnosed(folder, target, *edits, dtypes=()):
            write(folder / fixture.name, edited(fixture.read_text(), *edits))
            session = replace(opened, target=read_target(str(folder / target), family_name))
            runner = session.runner(*session.binding(), dtypes)

            def search(law, attempt):
                theory, capabilities, key = family.theory, runner.capabilities, (target, law.id, dtypes)
                if key not in drawn:
                    drawn[key] = draw_recipes(theory, capabilities, law, 22 if law.id == "formula" else 11)
                for recipe in drawn[key]:
                    attempt(build_case(theory, capabilities, law.draw, recipe))

            outcomes = list(run_checks(runner, laws, search))
            named = [mutant.id for mutant in diagnose(runner, references, outcomes)]
            return [outcome.law.id for outcome in outcomes if outcome.went_wrong], named

        yield diagnosed


def statuses(report):
    return {check["id"]: check["status"] for check in report["checks"]}
