"""A pytest plugin. `@pytest.mark.sweep(keep=3)` runs three of a test's cases, and `--sweeps` all of them."""

import numpy as np
from boltons.iterutils import bucketize


def pytest_addoption(parser):
    parser.addoption("--sweeps", action="store_true", help="run every case of the tests marked `sweep`")


def pytest_configure(config):
    config.addinivalue_line("markers", "sweep(keep): without --sweeps only so many cases run, evenly spread")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--sweeps"):
        return
    marked = [item for item in items if item.get_closest_marker("sweep")]
    left_out = set(marked)
    for cases in bucketize(marked, lambda item: item.function).values():
        keep = cases[0].get_closest_marker("sweep").kwargs["keep"]
        left_out -= {cases[at] for at in np.linspace(0, len(cases) - 1, keep).round().astype(int)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]
