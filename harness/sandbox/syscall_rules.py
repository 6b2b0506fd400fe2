"""Which system calls a confined worker may make, enforced by seccomp.

The list names what is allowed, so that sockets, new processes, signals to others and all that only root
may do are refused without being named.
"""

import ctypes
import errno
import os
import signal
import struct
import termios
from contextlib import suppress

import pyseccomp as seccomp  # type: ignore[import-untyped]

ALLOWED = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek sendfile
    open openat close close_range dup dup2 dup3 pipe pipe2 eventfd2 fsync fdatasync ftruncate fadvise64
    stat fstat lstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat umask
    rename renameat renameat2 symlink symlinkat
    brk mmap mremap munmap mprotect madvise msync mincore mbind get_mempolicy membarrier
    futex set_robust_list set_tid_address rseq arch_prctl exit exit_group restart_syscall wait4
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigpending rt_sigsuspend rt_sigtimedwait sigaltstack
    alarm pause getitimer setitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday
    poll ppoll select pselect6 epoll_create1 epoll_ctl epoll_wait epoll_pwait
    getsockname getsockopt sendto recvfrom
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getgroups getresuid getresgid
    getrlimit getrusage getrandom getcpu uname sysinfo time times
    sched_yield sched_getaffinity sched_getparam sched_getscheduler
    sched_get_priority_max sched_get_priority_min
"""
# Landlock does not cover modes. shutil.copy sets one, so these calls succeed and do nothing.
IGNORED = "chmod fchmod fchmodat"
# Refused as forbidden. Any other call looks absent, which makes the C library try an older one.
FORBIDDEN = "socket fork vfork execve execveat"

CLONE_THREAD = 0x10000
PR_SET_NAME, PR_GET_NAME, PR_SET_SECCOMP, SECCOMP_MODE_FILTER = 15, 16, 22, 2
AF_UNIX, SOCK_STREAM, SOCK_TYPE_MASK = 1, 1, 0xF
PLAIN_FCNTLS = (0, 1, 2, 3, 4, 1030)  # duplicate, and get or set flags; not F_SETOWN, which sends signals
PLAIN_IOCTLS = (termios.TCGETS, termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX)
OWN_PID = 0x7ACEFACE  # stands for the worker's id in the compiled filter


class BpfProgram(ctypes.Structure):
    """The kernel's `struct sock_fprog`."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class SyscallRules:
    """Compiled once in the server, and applied in each worker."""

    def __init__(self) -> None:
        rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))

        def add(action: int, names: str, *conditions: seccomp.Arg) -> None:
            for name in names.split():
                with suppress(OSError, ValueError):  # a call that this libseccomp does not know
                    rules.add_rule(action, name, *conditions)

        refuse = seccomp.ERRNO(errno.EPERM)
        add(seccomp.ALLOW, ALLOWED)
        add(seccomp.ERRNO(0), IGNORED)
        add(refuse, FORBIDDEN)
        add(seccomp.ALLOW, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, CLONE_THREAD, CLONE_THREAD))
        add(refuse, "clone", seccomp.Arg(0, seccomp.MASKED_EQ, CLONE_THREAD, 0))
        own = seccomp.Arg(0, seccomp.EQ, OWN_PID)
        for name, position in (("kill", 1), ("tgkill", 2)):  # so a SIGKILL always comes from outside
            add(seccomp.ALLOW, name, own, seccomp.Arg(position, seccomp.NE, signal.SIGKILL))
            add(seccomp.TRAP, name, own, seccomp.Arg(position, seccomp.EQ, signal.SIGKILL))
        add(refuse, "kill tgkill", seccomp.Arg(0, seccomp.NE, OWN_PID))
        add(seccomp.ALLOW, "prlimit64", seccomp.Arg(2, seccomp.EQ, 0))
        # asyncio needs a connected pair. A datagram pair could address any socket on the machine.
        stream = seccomp.Arg(1, seccomp.MASKED_EQ, SOCK_TYPE_MASK, SOCK_STREAM)
        add(seccomp.ALLOW, "socketpair", seccomp.Arg(0, seccomp.EQ, AF_UNIX), stream)
        for name, position, values in (
            ("prctl", 0, (PR_SET_NAME, PR_GET_NAME)),
            ("fcntl", 1, PLAIN_FCNTLS),
            ("ioctl", 1, PLAIN_IOCTLS),
        ):
            for value in values:
                add(seccomp.ALLOW, name, seccomp.Arg(position, seccomp.EQ, value))
        with os.fdopen(os.memfd_create("rules"), "w+b") as file:  # the disk may be full
            rules.export_bpf(file)
            file.seek(0)
            self._compiled: bytes = file.read()
        self._prctl = ctypes.CDLL(None).prctl

    def apply(self) -> None:
        compiled = self._compiled.replace(struct.pack("I", OWN_PID), struct.pack("I", os.getpid()))
        program = BpfProgram(len(compiled) // 8, compiled)
        self._prctl(PR_SET_SECCOMP, ctypes.c_ulong(SECCOMP_MODE_FILTER), ctypes.byref(program))
