"""Tries right implementations on fresh cases, and counts the results outside the error bound."""

import argparse
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import cycle, islice
from secrets import randbelow

from common import ROOT

from harness.engine.remote_subject import SubjectWorker
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.intake.submission import open_submission
from harness.properties.checks.gradients import gradients
from harness.properties.context import CheckContext, Violation
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.drawing import draw_recipes

FILLS = 5  # of each recipe, with other values

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", type=int, default=20_000)
parser.add_argument("--each", type=int, default=5, help="implementations that get each case, in rotation")
parser.add_argument("--seed", type=int, default=randbelow(10**9))
options = parser.parse_args()

with Grader(Assignment()) as grader, ExitStack() as stack:
    family, subjects = grader.family, {}
    for path in sorted((ROOT / "tests" / "fixtures" / "submissions" / "right").glob("[a-z]*")):
        submission = stack.enter_context(open_submission(path, family.course.layout))
        host = stack.enter_context(
            SubjectWorker(grader.server, Assignment().limits, [submission.root], budgeted=False)
        )
        subjects[path.stem] = host.subject(grader.code_of(submission))
    theory, capabilities, answers = (
        family.theory,
        family.reference_capabilities("tinyllm"),
        OracleCache(family.theory),
    )
    law = gradients.drawing(regimes=(*theory.ordinary, "sharp", "offset", "sharp"))
    turns, runs, worst, outside = cycle(subjects), Counter(), Counter(), Counter()
    for recipe in draw_recipes(theory, capabilities, law, options.cases // FILLS, options.seed):
        for salt in range(FILLS):
            case = build_case(theory, capabilities, law.draw, recipe, salt * 1_000_003)
            for name in islice(turns, options.each):
                trial = CheckContext(theory, capabilities, subjects[name], answers, grading=True)
                runs[name] += 1
                try:
                    trial.match_oracle(
                        case, trial.run(case), [*capabilities.outputs, *trial.gradient_names(case)]
                    )
                except Violation as violation:
                    outside[name] += 1
                    print(f"{name}: {violation.message}\n  {recipe}, fill {salt}")
                worst[name] = max(worst[name], trial.worst)

for name in subjects:
    print(f"{name:32}{runs[name]:7,} runs  {outside[name]} outside  worst {worst[name]:.2f} radii")
print(f"seed {options.seed}: {options.cases:,} cases, {runs.total():,} runs, {outside.total()} outside")
sys.exit(outside.total() > 0)
