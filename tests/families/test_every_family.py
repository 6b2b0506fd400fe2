"""What must hold of each family, whoever adds one."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
from support import FIXTURES, edited, reported, statuses, write

from harness.calling.loading import CodeLocation
from harness.engine.references import ReferencePool
from harness.engine.similarity import fail_alike
from harness.fuzzing.run import FuzzSettings, fuzz_target
from harness.fuzzing.target import Target
from harness.mutants.catalogue import load_catalogue
from harness.mutating.kills import KillFinder
from harness.properties.checks.gradients import finite_differences
from harness.properties.families import family_names, load_family
from harness.spec import Gradient
from harness.spec.precision import SINGLE

FAMILIES = family_names()
WITH_GRADIENTS = [name for name in FAMILIES if name not in ("cache", "mask")]

RARER = ("deformable", "entropy", "hard_attention", "location_sensitive", "luong_local", "rollout")


def by_family(names, keep):
    """A default run has only `keep` of the rarer families."""
    return [pytest.param(n, marks=[pytest.mark.sweep(keep=keep)] * (n in RARER)) for n in names]


def only_in_sweeps(name):
    """mla is decode's reference behind a few layers, which test_mla.py covers."""
    return [pytest.mark.sweep(keep=0)] * (name == "mla")


def assert_passes(family, source, framework, spec, warm, folder):
    spec = replace(spec, binding=msgspec.structs.replace(spec.binding, framework=framework))
    location = CodeLocation(file=str(write(folder / "reference.py", source)))
    target = Target(framework, family, location, spec.binding.target, None if spec.contract else spec, "")
    report = fuzz_target(target, FuzzSettings(examples=15, seed=1, max_length=0), warm=warm)
    assert report.passed, str(report)
    required = ["formula", *["gradients"] * (family.name in WITH_GRADIENTS)]
    assert {statuses(report)[check] for check in required} == {"passed"}


@pytest.mark.parametrize(
    ("name", "flavour"),
    [pytest.param(n, f, marks=only_in_sweeps(n)) for n in FAMILIES for f in load_family(n).references],
)
def test_each_reference_passes(name, flavour, warm, tmp_path):
    family = load_family(name)
    reference = family.references[flavour]
    assert_passes(family, reference.source, flavour, reference.spec, warm, tmp_path)


@pytest.mark.parametrize(("name", "flavour"), [(n, f) for n in FAMILIES for f in load_family(n).released])
def test_each_released_reference_still_passes(name, flavour, warm, tmp_path):
    family = load_family(name)
    reference = family.released[flavour]
    assert_passes(family, reference.source, "numpy", reference.spec, warm, tmp_path)


@pytest.mark.parametrize("name", ["luong", "rope"])
def test_torch_code_with_every_option_passes(name, warm, tmp_path):
    family, source = load_family(name), (FIXTURES / "families" / "torch" / f"{name}.py").read_text()
    assert_passes(
        family, source, "torch", (family.released or family.references)["numpy"].spec, warm, tmp_path
    )


def test_the_references_online_softmax_passes(warm, tmp_path):
    family = load_family("sdpa")
    reference = family.references["numpy"]
    tiled = edited(reference.source, ("TILE = 0", "TILE = 16"))
    assert_passes(family, tiled, "numpy", reference.spec, warm, tmp_path)


@pytest.mark.parametrize("name", by_family(WITH_GRADIENTS, keep=2))
def test_the_oracles_gradients_match_central_differences(name):
    family = load_family(name)
    oracle, capabilities = family.formula.oracle, family.references[family.mutated[0]].capabilities
    random = np.random.default_rng(0)
    compared = 0
    for case in family.sample(finite_differences, capabilities, 22):
        answers = oracle(case, SINGLE)
        for array in (array for array in capabilities.differentiable if array in case.arrays):
            direction = random.standard_normal(case.arrays[array].shape)
            losses = []
            for step in (1e-6, -1e-6):
                moved = oracle(case.with_arrays({array: case.arrays[array] + step * direction}), SINGLE)
                losses.append(sum((moved[n].value * fed).sum() for n, fed in case.upstream.items()))
            analytic = (answers[Gradient(array)].value * direction).sum()
            assert analytic == pytest.approx((losses[0] - losses[1]) / 2e-6, rel=1e-5, abs=1e-6), array
            compared += 1
    assert compared >= 22


SHARING = [name for name in FAMILIES if load_family(name).shares_mutants]
LIKELY = {
    "": ("formula",),
    "gradients": ("gradients",),
    "dropout": ("dropout", "dropout-rate", "dropout-random", "dropout-gradients"),
}


@pytest.mark.parametrize("name", [pytest.param(name, marks=only_in_sweeps(name)) for name in SHARING])
def test_every_shared_mutant_is_killed_and_none_repeats_another(name, warm):
    """They are too many for the whole matrix. Two that are the same have the same first kill.

    Those of the variants of attention are in test_every_variant.py.
    """
    catalogue, alive, twins, earlier = load_catalogue(load_family(name)), [], [], []
    with ReferencePool(catalogue, warm) as references:
        finder = KillFinder(references)
        for variant in (each for each in catalogue.variants if not catalogue.needed_by(each.mutant)):
            (mutated,) = catalogue.edited(variant)
            record = finder.record(mutated, every_check=False, likely=LIKELY[variant.mutant.stage])
            if not record.kills:
                alive.append(variant.label)
                continue
            ((case, violation),) = record.kills.values()
            for other, source, its_case, its_violation in earlier:
                is_alike = its_case is case and fail_alike(mutated.capabilities, violation, its_violation)
                if is_alike and other.mutant is not variant.mutant and finder.behaves_like(record, source):
                    twins.append((variant.label, other.label))
            earlier.append((variant, mutated, case, violation))
    assert len(earlier) > (50 if "scores" in catalogue.family.formula.signature else 15)
    assert (alive, twins) == ([], [])


@pytest.mark.parametrize("name", by_family([name for name in FAMILIES if name not in SHARING], keep=1))
def test_every_mutant_is_killed_and_none_repeats_another(name):
    done, matrix = reported("mutants", "check", "--family", name)
    assert done.returncode == 0, done.stdout
    rows = matrix["mutation"]["mutants"]
    assert len(rows) >= 5
    assert [row["id"] for row in rows if row["status"] != "killed" or row["same_as"]] == []
