"""What must hold of each family, whoever adds one."""

import msgspec
import numpy as np
import pytest
from support import reported

from harness.engine.references import framework_of
from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.target import Target
from harness.properties.checks.gradients import finite_differences
from harness.properties.families import family_names, load_family
from harness.properties.inputs.cases import build_case
from harness.properties.inputs.drawing import draw_recipes
from harness.spec.precision import SINGLE

FAMILIES = family_names()


@pytest.mark.parametrize(("name", "flavour"), [(n, f) for n in FAMILIES for f in load_family(n).references])
def test_each_reference_passes(name, flavour, warm):
    family = load_family(name)
    binding = (
        None if family.course else msgspec.structs.replace(family.binding, framework=framework_of(flavour))
    )
    where = {"file": str(family.references[flavour]), "path": []}
    target = Target(flavour, family, where, family.binding.target.rpartition(":")[2], binding, "")
    report = fuzz_target(target, FuzzSettings(examples=15, seed=1), warm=warm)
    assert report.passed, str(report)
    assert {check.id: check.status for check in report.checks}["gradients"] == "passed"


@pytest.mark.parametrize("name", FAMILIES)
def test_the_oracles_gradients_match_central_differences(name):
    family = load_family(name)
    theory, capabilities = family.theory, family.reference_capabilities("torch")
    random = np.random.default_rng(0)
    compared = 0
    for recipe in draw_recipes(theory, capabilities, finite_differences, 22):
        case = build_case(theory, capabilities, finite_differences.draw, recipe)
        answers = theory.oracle(case, SINGLE)
        for array in (array for array in capabilities.differentiable if array in case.arrays):
            direction = random.standard_normal(case.arrays[array].shape)
            losses = []
            for step in (1e-6, -1e-6):
                moved = theory.oracle(
                    case.with_arrays({array: case.arrays[array] + step * direction}), SINGLE
                )
                losses.append(
                    sum((moved[n].value * case.arrays[UPSTREAM + n]).sum() for n in capabilities.outputs)
                )
            analytic = (answers[GRAD + array].value * direction).sum()
            assert analytic == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5, abs=1e-6), array
            compared += 1
    assert compared >= 22


@pytest.mark.parametrize("name", FAMILIES)
def test_every_mutant_is_killed_and_none_repeats_another(name):
    done, matrix = reported("mutants", "check", "--family", name)
    assert done.returncode == 0, done.stdout
    rows = matrix["mutation"]["mutants"]
    assert len(rows) >= 5
    assert [row["id"] for row in rows if row["status"] != "killed" or row["same_as"]] == []
