"""A subject answers the same in this process as in a worker."""

import numpy as np
import pytest

from harness.calling.backends.numpy_backend import Backend
from harness.calling.serving_subject import ServingSubject
from harness.calling.subject import Forward
from harness.engine.references import ReferencePool
from harness.impls.dot_product import on_numpy
from harness.mutants.catalogue import load_catalogue
from harness.properties.checks.gradients import gradients
from harness.properties.families import load_family

FAMILY = load_family("mha")
REFERENCE = FAMILY.references["numpy"]


@pytest.fixture(scope="module")
def subjects(warm):
    with ReferencePool(load_catalogue(FAMILY), warm) as pool:
        yield ServingSubject(REFERENCE.spec, Backend(), on_numpy), pool[REFERENCE]


def test_results_and_gradients_are_equal(subjects):
    for case in FAMILY.sample(gradients, REFERENCE.capabilities, 4):
        here, there = (subject.run(case, Forward(watch=True)) for subject in subjects)
        assert list(here.results) == list(there.results)
        assert set(here.results) == {*REFERENCE.capabilities.result_keys(case), *REFERENCE.spec.outputs}
        for key, array in here.results.items():
            np.testing.assert_array_equal(array, there.results[key], strict=True)


def test_an_exception_comes_back_as_the_same_data(subjects):
    (case,) = FAMILY.sample(gradients, REFERENCE.capabilities, 1)
    here, there = (subject.run(case.with_options(temperature=0)).error for subject in subjects)
    assert (here.kind, here.types[0]) == ("raised", "ZeroDivisionError")
    assert (here.kind, here.types, here.message) == (there.kind, there.types, there.message)
