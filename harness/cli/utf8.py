"""Lets the command name any file, under a locale that knows only ASCII."""

import os
import sys


def restart_if_ascii() -> None:
    """Python mends such a locale itself unless told not to, and can do so only as it starts."""
    if sys.getfilesystemencoding() == "ascii" and "utf8" not in sys._xoptions:
        command = [sys.executable, "-X", "utf8", *sys.orig_argv[1:]]
        os.execve(sys.executable, command, {**os.environ, "PYTHONUTF8": "1"})
