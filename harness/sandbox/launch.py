"""Starts a Python that finds the judge's packages and knows nothing else about it."""

import json
import os
import site
import sys
from importlib.machinery import PathFinder
from pathlib import Path

from harness.base.installation import EXTRAS, LIBRARY_SETTINGS

INHERITED = (
    "PATH",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONDONTWRITEBYTECODE",
    "SYSTEMROOT",
    "OPENBLAS_CORETYPE",  # set where OpenBLAS misreads the CPU; it also decides the rounding
    "OPENBLAS_L2_SIZE",
    *LIBRARY_SETTINGS,
)
# A fork hangs if its parent has run a thread pool.
SINGLE_THREADED = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# What workers import. A folder that holds one of them is a library's, wherever it lies.
LIBRARIES = ("numpy", "msgspec", "pytest", "hypothesis", *EXTRAS)

# The package is loaded by its location, since the judge may have found it through its working directory.
BOOT = """
import importlib.util, json, pkgutil, sys
settings = json.loads(sys.argv[1])
sys.path[:] = settings["path"]
spec = importlib.util.spec_from_file_location("harness", settings["package"])
sys.modules["harness"] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules["harness"])
pkgutil.resolve_name(settings["main"])()
"""


def command(main: str, **settings: object) -> list[str]:
    """`main` is "module:function". It finds the settings, as JSON, in `sys.argv[1]`."""
    settings |= {
        "main": main,
        "path": _search_path(),
        "package": sys.modules["harness"].__file__,
        "parent": os.getpid(),
    }
    return [sys.executable, "-P", "-c", BOOT, json.dumps(settings)]


def clean_environment(folder: Path) -> dict[str, str]:
    return {
        **{name: os.environ[name] for name in INHERITED if name in os.environ},
        **dict.fromkeys(SINGLE_THREADED, "1"),
        **home(folder),
        # The import hooks of a `--user` install are found through the home folder, which is replaced.
        **({"PYTHONUSERBASE": site.getuserbase()} if site.ENABLE_USER_SITE else {}),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "MALLOC_ARENA_MAX": "1",  # or each thread would reserve 64 MB of the memory budget
    }


def home(folder: Path) -> dict[str, str]:
    return dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP"), str(folder))


def _search_path() -> list[str]:
    """Without the working directory and the script's, where submissions and results may lie.

    A notebook's script is its kernel's launcher, which lies among the installed packages. Those stay.
    """
    unsafe = {Path.cwd(), *(Path(script).resolve().parent for script in sys.argv[:1])}
    homes = (
        f"{sys.prefix}/lib",
        f"{sys.base_prefix}/lib",
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
    libraries = [Path(folder).resolve() for folder in homes]

    def is_safe(entry: str) -> bool:
        path = Path(entry).resolve()
        return path not in unsafe or any(map(path.is_relative_to, libraries)) or _holds_a_library(path)

    # An entry that is not a folder may be the key of an editable install's import hook.
    entries = [entry for entry in sys.path if isinstance(entry, str) and is_safe(entry)]
    return [os.path.realpath(entry) if Path(entry).exists() else entry for entry in entries]


def _holds_a_library(folder: Path) -> bool:
    found = (PathFinder.find_spec(name, [str(folder)]) for name in LIBRARIES)
    return any(spec and spec.origin and spec.submodule_search_locations for spec in found)
