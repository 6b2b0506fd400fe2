"""Tries right implementations on fresh cases, and counts the results outside the error bound."""

import argparse
import sys
from collections import Counter
from contextlib import ExitStack
from itertools import cycle, islice
from secrets import randbelow

from common import ROOT

from harness.engine.runner import Runner
from harness.grading.assignment import Assignment
from harness.grading.grader import Grader
from harness.grading.settings import GradingSettings
from harness.properties.checks.gradients import gradients
from harness.properties.context import CheckContext, Violation
from harness.properties.expectations.oracle_cache import OracleCache
from harness.properties.inputs.drawing import draw_recipes
from harness.sandbox.limits import Limits

FILLS = 5  # of each recipe, with other values

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cases", type=int, default=20_000)
parser.add_argument("--each", type=int, default=5, help="implementations that get each case, in rotation")
parser.add_argument("--seed", type=int, default=randbelow(10**9))
options = parser.parse_args()

# The limit on all calls together follows from this one, and each implementation gets thousands of calls.
settings = GradingSettings(Assignment(limits=Limits(seconds=600)))
with Grader(settings) as grader, ExitStack() as stack:
    (part,) = grader.folder.parts
    builder, subjects = part.family.builder, {}
    for path in sorted((ROOT / "tests" / "fixtures" / "submissions" / "right").glob("[a-z]*")):
        submission = stack.enter_context(grader.open(path))
        subjects[path.stem] = stack.enter_context(grader.code[part].running(submission))[1]
    capabilities, oracle = part.family.references["tinyllm"].capabilities, OracleCache(builder.formula)
    inputs = gradients.drawing(regimes=(*builder.ordinary, "sharp", "offset", "sharp")).inputs
    turns, runs, worst, outside = cycle(subjects), Counter(), Counter(), Counter()
    for recipe in draw_recipes(builder, capabilities, inputs, options.cases // FILLS, str(options.seed)):
        for salt in range(FILLS):
            case = builder.build(capabilities, inputs, recipe, salt * 1_000_003)
            for name in islice(turns, options.each):
                ctx = CheckContext(Runner.bounded(oracle, capabilities, subjects[name], part.rules))
                runs[name] += 1
                try:
                    ctx.match_oracle(case, ctx.run(case), capabilities.result_keys(case))
                except Violation as violation:
                    outside[name] += 1
                    print(f"{name}: {violation.message}\n  {recipe}, fill {salt}")
                worst[name] = max(worst[name], ctx.compare.worst)

for name in subjects:
    print(f"{name:32}{runs[name]:7,} runs  {outside[name]} outside  worst {worst[name]:.2f} radii")
print(f"seed {options.seed}: {options.cases:,} cases, {runs.total():,} runs, {outside.total()} outside")
sys.exit(outside.total() > 0)
