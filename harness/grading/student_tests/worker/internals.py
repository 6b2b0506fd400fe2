"""Every use of the internals of pytest, Hypothesis, torch and `random`. test_internals.py watches each."""

import os
import random
from collections.abc import Callable, Collection
from importlib import import_module
from typing import Any

import pytest
from _pytest.config import default_plugins
from _pytest.runner import runtestprotocol

HYPOTHESIS_SETTINGS = "_hypothesis_internal_use_settings"  # the attribute of a test that holds them


def import_pytest_plugins(but: Collection[str]) -> None:
    for plugin in set(default_plugins).difference(but):
        import_module(f"_pytest.{plugin}")


def run_test(item: pytest.Item, following: pytest.Item | None) -> list[pytest.TestReport]:
    """Its set-up, call and teardown. The fixtures that `following` needs stay up."""
    return runtestprotocol(item, log=False, nextitem=following)


def tear_down_fixtures(session: pytest.Session) -> None:
    session._setupstate.teardown_exact(None)


def replace_entropy(source: Callable[[int], bytes]) -> None:
    """`random` keeps a name of its own for the system's source, and numpy draws its seeds through that."""
    vars(os)["urandom"] = vars(random)["_urandom"] = source


def writes_to(tensor: Any) -> int | None:
    """How often a torch tensor has been written to. None in inference mode, and for any other object."""
    try:
        return int(tensor._version)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        return None
