"""Diagnoses many edits of one fixture, with one import of torch."""

from contextlib import contextmanager
from dataclasses import replace

from support import edited, write

from harness.engine.diagnosis import diagnose
from harness.engine.references import ReferencePool
from harness.engine.runner import run_checks
from harness.fuzzing.session import open_session
from harness.fuzzing.target import read_target
from harness.mutants.catalogue import load_catalogue
from harness.properties.context import Rules

CHECKS = ("deterministic", "formula", "gradients", "tile-edges")


@contextmanager
def diagnosing(family_name, fixture, checks=CHECKS, count=11, graded=False):
    """Gives a function that edits the fixture, and returns the checks that fail and the pitfalls named.

    With `graded`, the checks are only those that count as causes.
    """
    first = read_target(str(fixture), family_name)
    family = first.family
    chosen = [check for check in family.checks if check.id in checks]
    drawn = {}  # for each target and each check: drawing costs more than all the rest
    with open_session(first) as opened, ReferencePool(load_catalogue(family), opened.server) as references:

        def diagnosed(folder, target, *edits, dtypes=()):
            write(folder / fixture.name, edited(fixture.read_text(), *edits))
            session = replace(opened, target=read_target(str(folder / target), family_name))
            runner = session.runner(session.spec(), dtypes)
            runner = replace(runner, rules=Rules(graded=graded))

            def search(check, attempt):
                if (key := (repr(session.spec().binding), check.id, dtypes)) not in drawn:
                    drawn[key] = family.sample(
                        check, runner.capabilities, count * 2 if check.id == "formula" else count
                    )
                for case in drawn[key]:
                    attempt(case)

            outcomes = list(run_checks(runner, chosen, search))
            named = [mutant.id for mutant in diagnose(runner, references, outcomes)]
            wrong = [each for each in outcomes if each.went_wrong and not (graded and each.blocked_by)]
            return [outcome.check.id for outcome in wrong], named

        yield diagnosed


def statuses(report):
    return {check["id"]: check["status"] for check in report["checks"]}
