"""Starts a Python that finds the judge's packages and knows nothing else about it."""

import json
import os
import sys
from pathlib import Path

INHERITED = (
    "PATH",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "PYTHONHOME",
    "PYTHONDONTWRITEBYTECODE",
    "SYSTEMROOT",
)
# A fork hangs if its parent has run a thread pool.
SINGLE_THREADED = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")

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
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "MALLOC_ARENA_MAX": "1",  # or each thread would reserve 64 MB of the memory budget
    }


def home(folder: Path) -> dict[str, str]:
    return dict.fromkeys(("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP"), str(folder))


def _search_path() -> list[str]:
    """Without the working directory and the script's, where submissions and results may lie."""
    unsafe = {Path.cwd(), Path(sys.argv[0]).resolve().parent}
    libraries = (Path(sys.prefix, "lib").resolve(), Path(sys.base_prefix, "lib").resolve())

    def is_safe(entry: str) -> bool:
        path = Path(entry).resolve()
        return path not in unsafe or any(map(path.is_relative_to, libraries))

    # An entry that is not a folder may be the key of an editable install's import hook.
    return [
        os.path.realpath(entry) if Path(entry).exists() else entry for entry in sys.path if is_safe(entry)
    ]
