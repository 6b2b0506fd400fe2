"""Which files a confined worker may use, enforced by Landlock."""

import os
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import py_landlock as landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs, get_supported_net, get_supported_scope

from harness.base.installation import package_folders
from harness.sandbox.hiding import is_hidden

LIST = int(AccessFs.READ_DIR)
READ_FILE = int(AccessFs.READ_FILE)
READ = LIST | READ_FILE
DEVICE = int(AccessFs.READ_FILE | AccessFs.WRITE_FILE | AccessFs.TRUNCATE)
SCRATCH = int(~(AccessFs.EXECUTE | AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK | AccessFs.IOCTL_DEV))
# For a folder that the judge reads afterwards, where a link would lead it to other files.
PLAIN_FILES = SCRATCH & ~int(AccessFs.MAKE_SYM | AccessFs.MAKE_FIFO | AccessFs.MAKE_SOCK | AccessFs.REFER)

SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/etc/ld.so.cache"),
    *("/etc/localtime", "/usr/share/zoneinfo", "/dev/urandom", "/dev/zero"),
    *("/proc/cpuinfo", "/proc/meminfo", "/sys/devices/system/cpu"),
)
_PRIVATE = set(package_folders().values())


class FileRules:
    """Worked out once in the server, and applied in each worker."""

    def __init__(self) -> None:
        abi = landlock.get_abi_version()
        self._handled = int(get_supported_fs(abi))
        self._ruleset = landlock.RulesetAttr(self._handled, get_supported_net(abi), get_supported_scope(abi))
        libraries = (*SYSTEM, f"{sys.prefix}/lib", f"{sys.base_prefix}/lib", *sys.path)
        self._roots = roots = {Path(path).resolve() for path in libraries}
        self._common = list(_readable(root for root in roots if roots.isdisjoint(root.parents)))

    def apply(
        self, scratch: str, readable: Iterable[str], writable: Iterable[str], hidden: Sequence[str]
    ) -> None:
        """`hidden` paths are cut out of the library folders, should they lie in one."""
        common, private = self._common, {*map(Path, hidden)}
        if private:
            # Copies of them are made in the temporary folder.
            private.add(next(path for path in Path(scratch).parents if not path.name.startswith("harness-")))
        roots = {root for root in self._roots if not is_hidden(root, hidden)}
        if roots != self._roots or any(path.is_relative_to(root) for path in private for root in roots):
            common = list(_readable(roots, _PRIVATE | private))
        own = [("/proc/self", READ), (scratch, SCRATCH), *_readable(Path(p).resolve() for p in readable)]
        own += [(folder, PLAIN_FILES) for folder in writable]
        ruleset = landlock.create_ruleset(self._ruleset)
        for path, access in (*common, (os.devnull, DEVICE), *own):
            with suppress(FileNotFoundError, PermissionError):
                opened = os.open(path, os.O_PATH)
                landlock.add_rule(ruleset, landlock.PathBeneathAttr(access & self._handled, opened))
                os.close(opened)
        landlock.restrict_self(ruleset, None)
        os.close(ruleset)


def _readable(paths: Iterable[Path], private: Collection[Path] = _PRIVATE) -> Iterator[tuple[str, int]]:
    """Rules for these paths less the private ones. Landlock cannot deny, so their neighbours are listed."""
    for path in paths:
        if path in private or not os.access(path, os.R_OK):
            continue
        if any(path in folder.parents for folder in private):
            yield str(path), LIST
            yield from _readable((child for child in path.iterdir() if not child.is_symlink()), private)
        else:
            yield str(path), READ if path.is_dir() else READ_FILE
