"""Who goes first on a shared core. On Linux each of these holds for the calling thread alone."""

import contextlib
import ctypes
import os
import platform
import struct
import sys
import threading

NICENESS = 15
SLICE_NS = 100_000  # the shortest that Linux grants
SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}  # the C library has no function for it before glibc 2.41
_SCHED_ATTR = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period


def yield_cpu() -> None:
    """Let a shard on the same core go first."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, threading.get_native_id(), NICENESS)


def wake_promptly() -> None:
    """Go before other programs, where that is allowed. Anyone may ask for a short slice: from Linux 6.12 such a task
    runs as soon as it wakes, though its share of the CPU stays the same.
    """
    if sys.platform != "linux" or os.sched_getscheduler(0) != os.SCHED_OTHER:
        return
    if os.getpriority(os.PRIO_PROCESS, 0) == 0:  # any other was the user's choice
        with contextlib.suppress(PermissionError):
            os.setpriority(os.PRIO_PROCESS, 0, -NICENESS)
    if call := SCHED_SETATTR.get(platform.machine()):
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_OTHER, 0, nice, 0, SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, attributes, 0)
